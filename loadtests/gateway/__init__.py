"""Warmfront as a gateway: reuse across engines, overload, many streams and a soak. See docs/reference/figures.md."""
