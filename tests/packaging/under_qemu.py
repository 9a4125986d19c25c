"""A pytest plugin for `make test-aarch64`: the programs that tests start under the shim are the guest's."""

import os
import re
import sys
from fnmatch import fnmatchcase

import pytest

GUEST = os.environ["GUEST_ROOT"]
OBITUARY = re.compile(r"^qemu: uncaught target signal .*\n", re.MULTILINE)
CANNOT = {
    "qemu-user refuses a clone without an exit signal, which starts the handler": [
        "test_handler.py::test_what_the_handler_is_given*",
        "test_handler.py::test_death_waits_for_the_handler",
        "test_handler.py::test_a_handler_that_hangs_*",
        "test_handler.py::test_a_broken_handler_*",
        "test_handler.py::test_the_job_does_not_see_the_handler_*",
        "test_handler.py::test_the_handler_is_told_*",
        "test_handler.py::test_the_example_handler_*",
        "test_rescue.py::test_the_handler_hears_*",
    ],
    "qemu-user refuses a clone without an exit signal, in which a dying process tries its folders": [
        "test_storage.py::test_an_unarmed_abort_leaves_*",
        "test_storage.py::test_a_local_folder_that_does_not_answer?abort?",
        "test_storage.py::test_a_tmpdir_on_the_network_*?silence_network abort?",
    ],
    "qemu-user writes a file to answer for /proc/self/cmdline": ["test_storage.py::test_where_no_file_can_be_*"],
    "the namespace in which qemu-user starts has only one user and one group": [
        "test_storage.py::test_a_temporary_folder_that_is_not_private_*?foreign?",
        "test_storage.py::test_only_the_users_own_link_*?54321?",
        "test_storage.py::test_a_privileged_program_*",
    ],
    "qemu-user keeps the machine's SIGABRT for itself": ["test_deaths.py::test_a_signal_from_outside?6?"],
    "qemu-user blocks as it writes of the death to a full stderr": ["test_deaths.py::test_spoilt_*?fill_stderr?"],
    "qemu-user leaks memory with each thread": ["test_churn.py::test_churn_stays_flat_*?threads?"],
    "/proc gives qemu-user's own system call and registers": [
        "test_native_sites.py::test_a_blocked_thread_*",
        "test_python_sites.py::test_other_threads_are_read_*",
    ],
}


def pytest_collection(session):
    """By now xdist has started its workers with the machine's own Python."""
    if session.config.pluginmanager.has_plugin("dsession"):
        return
    sys.executable = f"{GUEST}/usr/bin/python3"
    os.environ["PATH"] = f"{GUEST}/bin:{GUEST}/usr/bin:{os.environ['PATH']}"
    os.environ["GUEST_CXX"] = "g++-12"


@pytest.fixture(autouse=True)
def without_qemus_obituaries(monkeypatch):
    """The harness is imported late, since conftest.py has yet to ask pytest to rewrite its assertions."""
    from harness import Rank

    written = Rank.stderr.fget
    monkeypatch.setattr(Rank, "stderr", property(lambda rank: OBITUARY.sub("", written(rank))))


def pytest_collection_modifyitems(items):
    for item in items:
        for reason, patterns in CANNOT.items():
            if any(fnmatchcase(f"{item.path.name}::{item.name}", pattern) for pattern in patterns):
                item.add_marker(pytest.mark.skip(reason=reason))
