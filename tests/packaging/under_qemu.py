"""A pytest plugin for `make test-aarch64`: the programs that tests start under the shim are the guest's."""

import os
import sys
from fnmatch import fnmatchcase

import pytest

GUEST = os.environ["GUEST_ROOT"]
CANNOT = {}


def pytest_collection(session):
    """By now xdist has started its workers with the machine's own Python."""
    if session.config.pluginmanager.has_plugin("dsession"):
        return
    sys.executable = f"{GUEST}/usr/bin/python3"
    os.environ["PATH"] = f"{GUEST}/bin:{GUEST}/usr/bin:{os.environ['PATH']}"


def pytest_collection_modifyitems(items):
    for item in items:
        for reason, patterns in CANNOT.items():
            if any(fnmatchcase(f"{item.path.name}::{item.name}", pattern) for pattern in patterns):
                item.add_marker(pytest.mark.skip(reason=reason))
