"""The proxy: routes, the guard, the two relays, and the record of what happened."""
