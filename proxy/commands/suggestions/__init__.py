"""`warmfront suggestions`, `approve`, `revoke` and `pin`, which talk to a running Warmfront."""
