"""Finds the model's line behind a kernel that Inductor generated. The shim runs this in a process that has failed.

A compiled graph keeps its generated source and a listing of its nodes, also when it came from the cache. The source
names each kernel's nodes, and the listing gives each node's line.
"""

from __future__ import annotations

import functools
import gc
import re
import sys
from typing import NamedTuple

# An access that depends on the data is what goes out of bounds.
INDEXING = re.compile(r"index|embedding|gather|scatter|take|put|nll_loss")
NO_WORK = re.compile(r"view|reshape|permute|expand|squeeze|slice|select|split|getitem|convert_element_type|clone")


class Node(NamedTuple):
    name: str
    operation: str
    inputs: frozenset[str]
    origin: str  # "FILE:LINE:FUNCTION", or empty


def listed_nodes(listing: str) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    origin = ""
    for line in listing.splitlines():
        if place := re.match(r"\s*#.*?File: (.+?):(\d+) in ([^\s,]+),", line):
            origin = ":".join(place.groups())
        elif "# No stacktrace" in line:
            origin = ""
        elif node := re.match(r'\s*(\w+)(?:: "[^"]*")? = ([\w.]+)\(([^;]*)', line):
            name, operation, arguments = node.groups()
            nodes.setdefault(name, Node(name, operation, frozenset(re.findall(r"\w+", arguments)), origin))
    return nodes


def kernel_nodes(source: str) -> dict[str, list[str]]:
    kernels = {}
    names: list[str] = []
    for line in source.splitlines():
        if node := re.match(r"#\s+%(\w+) :.* = call_function\[", line):
            names.append(node[1])
        elif kernel := re.match(r"(\w+) = async_compile\.", line):
            kernels[kernel[1]], names = names, []
    return kernels


class Graph:
    def __init__(self, source: str, listing: str) -> None:
        self.lines = source.splitlines()
        self.nodes = listed_nodes(listing)
        self.kernels = kernel_nodes(source)

    def origin(self, line: int) -> str:
        call = re.match(r"\s*(\w+)\.run\((.*)", self.lines[line - 1])
        names = self.kernels.get(call[1], []) if call else []
        own = [self.nodes[name] for name in names if name in self.nodes and self.nodes[name].origin]
        if not call or not own:
            return ""
        indexing = [node for node in own if INDEXING.search(node.operation)]
        working = [node for node in own if not NO_WORK.search(node.operation)]
        chosen = indexing[0] if indexing else (working or own)[-1]
        if sum(f" {call[1]}.run(" in each for each in self.lines) == 1:
            return chosen.origin
        # A kernel that serves several calls lists the nodes of the first. The call's arguments tell the others apart.
        listed = {name for each in self.kernels.values() for name in each} - {chosen.name}
        alike = [node for node in self.nodes.values() if node.operation == chosen.operation and node.name not in listed]
        arguments = {name for name in re.findall(r"\w+", call[2]) if name.isidentifier()}
        most = max(len(node.inputs & arguments) for node in alike)
        origins = {node.origin for node in alike if len(node.inputs & arguments) == most}
        return origins.pop() if len(origins) == 1 else ""


@functools.cache
def compiled_graphs() -> dict[str, tuple[str, str]]:
    compiled = getattr(sys.modules.get("torch._inductor.output_code"), "CompiledFxGraph", None)
    return {
        f"{each.cache_key}.py": (each.source_code, getattr(each, "inductor_post_grad_graph_str", None) or "")
        for each in (gc.get_referrers(compiled) if compiled else [])
        if type(each) is compiled
    }


@functools.cache
def graph(file: str) -> Graph | None:
    return Graph(*compiled_graphs()[file]) if file in compiled_graphs() else None


def origin(file: str, line: int) -> str:
    """The place in the model of the kernel that this line of a generated file launches, or nothing."""
    found = graph(file)
    return found.origin(line) if found and 0 < line <= len(found.lines) else ""
