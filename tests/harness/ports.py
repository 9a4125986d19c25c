"""Loopback ports that stay free until a job binds them, also with several test processes at work."""

import random
import socket

# Below the range from which the kernel picks, so that no other job's connection takes one in the meantime.
_PORTS = range(10000, 16000)


def reserve_port() -> tuple[int, socket.socket]:
    """Returns a port, and a token that keeps other tests off it until closed."""
    for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):
        token = socket.socket(socket.AF_UNIX)
        try:
            token.bind(f"\0ncclguard-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            token.close()
        else:
            return port, token
    raise OSError("no loopback port is free")
