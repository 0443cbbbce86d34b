"""Real parts and a scripted engine, for the tests."""
