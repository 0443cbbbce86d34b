"""All APIs, several tenants and two replicas, while engines abort, stall and restart and Redis freezes."""
