"""Launchers, shells and compilers inherit LD_PRELOAD. In them the shim must do nothing at all."""

import os
import subprocess
import sys

import pytest

from harness import SHIM, sanitizers
from harness.programs import real_program

SHELL = real_program("sh")
# Run by the program under test, this describes that program: its parent.
INSPECT = f"""#!{SHELL}
grep -E '^(Threads|SigCgt|SigIgn):' /proc/$PPID/status
for fd in /proc/$PPID/fd/*; do readlink "$fd"; done 2>/dev/null | grep '^/' | grep -v ^/proc/
grep -q libncclguard /proc/$PPID/maps && touch "$MAPPED"
[ $# = 0 ] || exec "$@"
"""
FILES = {
    "inspect": INSPECT,
    "Makefile": f"SHELL = {SHELL}\nall:\n\t@./inspect\n\t@echo made >made\n\t@exit 3\n",
    "good.cpp": "int twice(int n) { return 2 * n; }\n",
    "bad.cpp": "int broken(\n",
}
PYTHON = """
import ctypes, os, signal, subprocess, sys, threading
print([signal.getsignal(number) for number in sorted(signal.valid_signals())], flush=True)
print(ctypes.CDLL(None).getpid() == os.getpid(), flush=True)
thread = threading.Thread(target=print, args=["thread"], kwargs={"flush": True})
thread.start()
thread.join()
if os.fork() == 0:
    os._exit(5)
print(os.wait()[1], flush=True)
subprocess.run("./inspect")
sys.exit("failed on purpose")
"""
# Under an emulator, g++ is a cross compiler, which cannot load the shim.
COMPILER = real_program(os.environ.get("GUEST_CXX", "g++"))
COMMANDS = {
    "sh": (["sh", "-c", "./inspect; echo out; echo err >&2; echo kept >kept; exit 7"], 7),
    "sh killed": (["sh", "-c", "./inspect; kill -TERM $$"], -15),
    "sh crashed": (["sh", "-c", "./inspect; kill -SEGV $$"], -11),
    "sh replaced": (["sh", "-c", "./inspect; exec env X=1 printenv X"], 0),
    "python3": ([sys.executable, "-c", PYTHON], 1),
    "make": (["make"], 2),
    "g++": ([COMPILER, "-pipe", "-wrapper", "./inspect", "-S", "good.cpp"], 0),
    "g++ failing": ([COMPILER, "-wrapper", "./inspect", "-fsyntax-only", "bad.cpp"], 1),
}


def observe(command, folder, settings):
    """Runs the command in a new folder, which is also every place where the shim might write."""
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (folder / "inspect").chmod(0o755)
    mapped = folder.with_name("mapped")
    places = dict.fromkeys(("HOME", "TMPDIR", "XDG_STATE_HOME"), str(folder))
    environment = {"PATH": os.environ["PATH"], "MAPPED": str(mapped), **places, **settings}
    environment = sanitizers.for_program(command[0], environment)
    done = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=120
    )
    assert mapped.exists() == ("LD_PRELOAD" in settings)
    files = {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
    folder.rename(folder.with_name(f"done{len(settings)}"))
    return {"status": done.returncode, "stdout": done.stdout, "stderr": done.stderr, "files": files}


@pytest.mark.parametrize(
    "settings", [{}, {"NCCLGUARD_LOG": "info", "NCCLGUARD_TYPO": "1"}], ids=["default", "talkative"]
)
@pytest.mark.parametrize("name", COMMANDS)
def test_a_program_without_cuda_behaves_as_without_the_shim(tmp_path, name, settings):
    command, status = COMMANDS[name]
    plain = observe(command, tmp_path / "work", {})
    assert plain["status"] == status, plain
    assert b"SigCgt" in plain["stdout"]
    assert observe(command, tmp_path / "work", {"LD_PRELOAD": str(SHIM), **settings}) == plain
