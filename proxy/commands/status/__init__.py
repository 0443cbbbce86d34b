"""`warmfront status`, which asks a running Warmfront whether it has helped."""
