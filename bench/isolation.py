"""A loopback-only network namespace, so that no peer can reach anything but the mock."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_INSIDE = "XDOG_BENCH_ISOLATED"
_WAYS_IN = (["--net"], ["--user", "--map-root-user", "--net"])
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def enter_namespace() -> bool:
    """Start this program again under `unshare`. Returns whether it now runs in a namespace."""
    if os.environ.pop(_INSIDE, None) == str(os.getpid()):
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return True
    if unshare := shutil.which("unshare"):
        for options in _WAYS_IN:
            if subprocess.run([unshare, *options, "true"], capture_output=True).returncode == 0:
                command = [unshare, *options, sys.executable, *sys.orig_argv[1:]]
                os.execve(unshare, command, {**os.environ, _INSIDE: str(os.getpid())})
    return False
