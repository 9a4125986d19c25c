"""Runs jobs under the sanitizers that the build has, and gathers the reports of every process."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.backend import BUILD, SHIM, built

ACTIVE = frozenset(filter(None, os.environ.get("SANITIZE", "").split(",")))

# A process that dies while it looks up names would take its report with it, so that is done here.
_COMMON = "symbolize=0:stack_trace_format='    #%n (%m+%o)'"
# Jobs die of signals on purpose, and the shim installs its handlers only where it finds them unclaimed.
_SIGNALS = "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:use_sigaltstack=0"
_OPTIONS = {
    # The shim goes before the runtime, so that its hooks see the job's own return addresses.
    # GCC 12's runtime misreads a thread's storage at some addresses, and crashes (google/sanitizers, issue 1322).
    "ASAN_OPTIONS": f"{_SIGNALS}:verify_asan_link_order=0:intercept_tls_get_addr=0",
    # Beside ASan, GCC's UBSan writes only its summary to the log. The rest goes to stderr.
    "UBSAN_OPTIONS": "print_summary=1:report_error_type=1:print_stacktrace=1",
    "TSAN_OPTIONS": f"{_SIGNALS}:atexit_sleep_ms=0:suppressions='{Path(__file__).with_name('tsan.supp')}'",
}
TURN_OFF = {"leaks": ("LSAN_OPTIONS", "detect_leaks=0"), "locked_mutexes": ("TSAN_OPTIONS", "report_destroy_locked=0")}

# The child of a fork says this of each of its parent's threads. A leak would be reported besides.
_NOTICE = re.compile(r"==\d+==Running thread \d+ was not suspended.*\n")
_PLACE = re.compile(r"\((/[^()]+)\+(0x[0-9a-f]+)\)")


def options(logs: Path) -> dict[str, str]:
    """The variables that make every process leave its reports in this folder."""
    return {name: f"{own}:{_COMMON}:log_path='{logs}/report'" for name, own in _OPTIONS.items()}


@functools.cache
def _runtime() -> list[str]:
    """Its wrappers need the C++ library to be there from the start."""
    needed = subprocess.check_output(["readelf", "--dynamic", built(SHIM)], text=True)
    return re.findall(r"\[(lib(?:asan|tsan|stdc\+\+)\.so[.\d]*)\]", needed)


def for_program(program: str | Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The environment, with what a program needs that was built without sanitizers. Its leaks are its own affair."""
    if not ACTIVE or Path(program).is_relative_to(BUILD / "sim"):
        return dict(environment)
    preload = " ".join([*environment.get("LD_PRELOAD", "").split(), *_runtime()])
    inherited = {name: os.environ[name] for name in _OPTIONS}
    return {**inherited, **environment, "LD_PRELOAD": preload, "LSAN_OPTIONS": "detect_leaks=0"}


def _with_names(report: str) -> str:
    places = sorted(set(_PLACE.findall(report)))
    for module in {module for module, _ in places if Path(module).is_file()}:
        offsets = [offset for owner, offset in places if owner == module]
        command = ["addr2line", "--addresses", "--pretty-print", "--functions", "--inlines", "--demangle", "-e", module]
        answers = subprocess.run([*command, *offsets], capture_output=True, text=True, errors="replace").stdout
        for offset, answer in zip(offsets, re.split(r"^0x[0-9a-f]+: ", answers, flags=re.MULTILINE)[1:]):
            where = answer.strip().replace("\n", "\n      ")
            report = report.replace(f"({module}+{offset})", f"{where} ({Path(module).name}+{offset})")
    return report


def take_reports(logs: Path) -> str:
    """What has been reported since the last call."""
    reports = []
    for path in sorted(logs.iterdir()):
        reports.append(path.read_text(errors="replace"))
        path.unlink()
    return _with_names(_NOTICE.sub("", "".join(reports)))
