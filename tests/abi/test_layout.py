"""A folder includes only itself and those to its left. The shim and the reader share only include/."""

import os
import re

import pytest

from harness import ROOT

ORDER = {
    "include": ["ncclguard"],
    "shim": [
        *("safe", "options", "journal", "loader", "callsite", "runtime", "incident", "publish", "crash", "startup"),
        *("health", "fault", "progress", "graph", "comm", "guard", "collective", "salvage", "hooks"),
    ],
    "tools": [
        *("dossier", "symbols", "analysis", "rules", "verdict", "report", "cli"),
        *("doctor", "salvage", "bench", "sim"),
    ],
}
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def wrong_includes(root, part):
    order = ORDER[part]
    wrong = []
    for path in sorted((root / part).rglob("*")):
        if path.suffix not in (".h", ".cpp", ".cu", ".cuh", ".def"):
            continue
        folder = path.relative_to(root / part).parts[0]
        assert folder in order, f"{part}/{folder} has no place in the order"
        allowed = {"ncclguard", *order[: order.index(folder) + 1]}
        if (part, folder) == ("tools", "bench"):
            allowed.add("support")  # benchmarks make their input with the tests' builders
        if path.name == "switches.cpp":  # it is linked into a copy of the shim
            allowed = set(ORDER["shim"])
        if (part, folder) == ("tools", "sim"):  # it stands alone, and names its headers from its own folder
            allowed = {"ncclguard", *(child.name for child in (root / part / folder).iterdir())}
        for name in INCLUDE.findall(path.read_text()):
            target = os.path.relpath(path.parent / name, root / part) if name.startswith("../") else name
            if "/" in target and target.split("/")[0] not in allowed:
                wrong.append(f"{path.relative_to(root)} includes {name}")
    return wrong


@pytest.mark.parametrize("part", ORDER)
def test_folders_include_only_those_to_their_left(part):
    assert wrong_includes(ROOT, part) == []


@pytest.mark.parametrize("name", ["journal/journal.h", "dossier/process.h", "../hooks/table.h"])
def test_an_include_against_the_order_is_found(tmp_path, name):
    source = tmp_path / "shim/options/new.cpp"
    source.parent.mkdir(parents=True)
    source.write_text(f'#include "safe/system.h"\n#include "{name}"\n')
    assert wrong_includes(tmp_path, "shim") == [f"shim/options/new.cpp includes {name}"]
