"""Benchmarks of the proxy, the library and the commands. Run `python -m bench --help`."""
