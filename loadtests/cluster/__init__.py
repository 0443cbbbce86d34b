"""Warmfront as in a cluster, on a private loopback network. It needs Linux, `unshare` and `ip`."""
