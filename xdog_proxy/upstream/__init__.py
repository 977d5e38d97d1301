"""Talking to a service: sockets, the pool, one exchange, and the calls built on it."""
