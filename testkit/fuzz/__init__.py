"""Fuzzers of the parsers, for a short run in the tests and a long one in the load tests."""
