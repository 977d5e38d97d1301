"""The Python library: `stream`, `complete`, their messages and events, and the providers."""
