"""Some launchers listen on every interface and cannot be told otherwise, so each test gets a network of its own.

Every port is free there.
"""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import wait_until
from launchers.support import need

NAMESPACES = {"net": 0x40000000, "uts": 0x04000000}  # CLONE_NEWNET and CLONE_NEWUTS
libc = ctypes.CDLL(None, use_errno=True)


def end_all_inside(network):
    """Daemons leave their session, and Ray's overwrite their environment, but none leaves its network."""
    found = False
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int(process.name) != os.getpid() and os.path.samestat((process / "ns/net").stat(), network):
                os.kill(int(process.name), signal.SIGKILL)
                found = True
    return not found


def unroutable_packets():
    names, counts = (line.split() for line in Path("/proc/thread-self/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


@pytest.fixture
def private_network(monkeypatch):
    """Until the test ends, this thread and all that it starts are on a host "localhost" with loopback alone."""
    need("ip")
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")  # names come from /etc/hosts alone
    with contextlib.ExitStack() as undo:
        outside = [undo.enter_context(open(f"/proc/thread-self/ns/{name}")) for name in NAMESPACES]
        if libc.unshare(sum(NAMESPACES.values())) != 0:
            pytest.skip(f"needs root, to make a network namespace: {os.strerror(ctypes.get_errno())}")
        inside = undo.enter_context(open("/proc/thread-self/ns/net"))
        undo.callback(wait_until, lambda: end_all_inside(os.fstat(inside.fileno())), "the launchers to end")
        for namespace in outside:
            undo.callback(libc.setns, namespace.fileno(), 0)
        socket.sethostname("localhost")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        # With 127.0.0.1 alone, getaddrinfo's AI_ADDRCONFIG takes the host to have no IPv4.
        subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
        yield
        assert unroutable_packets() == 0, "a launcher tried to reach beyond loopback"


@pytest.fixture
def launch(private_network, launch):
    return lambda *arguments, **options: launch(*arguments, **{"timeout": 240, **options})
