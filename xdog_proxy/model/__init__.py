"""The neutral model that every codec reads into and writes from. No I/O."""
