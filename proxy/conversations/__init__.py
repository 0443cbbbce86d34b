"""Tells which conversation a request continues. Every part that needs to know is given the same `Link`."""
