"""The Python module, as far as it needs no real PyTorch."""

import sys

import pytest

from harness import reader

HEAD = "import ncclguard, sys, threading\n"


@pytest.fixture
def python(run):
    return lambda code, **options: run(sys.executable, "-c", HEAD + code, **options)


def test_notes_the_callback_and_the_dossier(python):
    job = python(
        """
assert "torch" not in sys.modules
import torch
called = threading.Event()
assert ncclguard.set_callback(lambda *_: print("replaced"))
assert ncclguard.set_callback(lambda event, folder: (print(event, folder == ncclguard.write_dossier()), called.set()))
assert ncclguard.annotate("step", 1200) and ncclguard.annotate("file", "caf\\xe9\\udc80")
assert not ncclguard.annotate("k" * 33, 1)
try:
    torch.ones(4, device="cuda")[torch.tensor([9], device="cuda")].sum().item()
except RuntimeError:
    called.wait()
assert ncclguard.set_callback(None)
"""
    )
    assert (job.statuses, job.stdout) == ([0], "fault True\n")
    dump = reader("dump", job.dossiers).stdout
    assert "1200" in dump
    assert "café?" in dump


def test_bytes_of_any_array_can_be_salvaged(python):
    job = python(
        """
import array, torch
assert ncclguard.enable_salvage()
values = torch.tensor([1.0, 2.0, 3.0], device="cuda")
try:
    values[torch.tensor([9], device="cuda")].sum().item()
except RuntimeError:
    print(array.array("f", ncclguard.salvage_bytes(values.data_ptr(), 12)).tolist(), ncclguard.salvage_state()["error"])
print(ncclguard.salvage_bytes(0, 0), ncclguard.salvage({"step": [3]}))
ncclguard.salvage_bytes(8, 8)
"""
    )
    assert job.stdout == "[1.0, 2.0, 3.0] 710\nbytearray(b'') {'step': [3]}\n"
    assert "SalvageError: no GPU memory that can be shared lies at 0x8" in job.stderr


@pytest.mark.parametrize("options", [{"shim": False}, {"env": {"NCCLGUARD_DISABLE": 1}}])
def test_without_the_shim_a_program_runs_and_is_told(python, options):
    job = python(
        """
print(ncclguard.enable_salvage(), ncclguard.set_callback(print), ncclguard.write_dossier(), ncclguard.extend_grace(1))
ncclguard.annotate("step", 1)
ncclguard.salvage({})
""",
        **options,
    )
    assert job.stdout == "False False None False\n"
    assert "RuntimeWarning: salvage is off, because the ncclguard shim is not active" in job.stderr
    assert "ncclguard.SalvageError: the " in job.stderr
