"""Bytes on the wire: framing, JSON, headers and error shapes. No I/O."""
