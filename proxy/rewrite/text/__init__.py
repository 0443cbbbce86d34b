"""Reads a text's structure and words. Nothing here knows of other requests."""
