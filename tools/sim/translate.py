"""Rewrites preprocessed CUDA into C++ over device/launch.h. Reads stdin, writes stdout, and keeps every line number."""

import re
import sys
from collections.abc import Iterator

LITERAL = r'"(?:[^"\\\n]|\\.)*"|(?<![0-9a-fA-F])' r"'(?:[^'\\\n]|\\.)+'"
CONSTRUCT = re.compile(rf"{LITERAL}|(?<!operator)<<<|\b__global__\b|\b__shared__\b|\b(?:asm|__asm__)\b")
KERNEL_HEAD = re.compile(r"__global__[^;{]*?\b(?!__attribute__)(\w+)\s*(<[^;{(]*>)?\s*\((?!\()")
DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+(?:__attribute__\(\(.*?\)\)\s*)?([^;]*?)(\w+)\s*\[\s*\]\s*;")
ASSEMBLY = re.compile(r'\w+\s*(?:volatile|__volatile__)?\s*(\()\s*"([^"]*)"(?:\s*:\s*"=\w"\s*\((\w+)\))?')
INSTRUCTIONS = {
    "globaltimer": "{} = ::sim::device::read_clock()",
    "griddepcontrol.wait": "cudaGridDependencySynchronize()",
    "griddepcontrol.launch_dependents": "cudaTriggerProgrammaticLaunchCompletion()",
    "trap;": "__trap()",
}
TYPE_WORDS = {"int", "long", "short", "char", "unsigned", "float", "double", "bool", "const", "__restrict__"}

Edit = tuple[int, int, str]


def matching(text: str, start: int, pair: str, step: int = 1) -> int:
    """The index of the bracket that balances the one at `start`."""
    depth = 0
    for index in range(start, len(text) if step > 0 else -1, step):
        depth += (text[index] == pair[0]) - (text[index] == pair[1])
        if depth == 0:
            return index
    raise SystemExit(f"translate.py: unbalanced {pair} near {text[start : start + 60]!r}")


def one_line(text: str) -> str:
    return " ".join(re.sub(r"^#.*$", "", text, flags=re.MULTILINE).split())


def declarations(text: str) -> list[str]:
    """The members of a parameter list, without their defaults."""
    parts, depth = [""], 0
    for character in one_line(text):
        depth += (character in "(<[{") - (character in ")>]}")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.split("=")[0].strip() for part in parts if part.strip() not in ("", "void")]


def declared_name(declaration: str) -> str | None:
    found = re.search(r"\S.*?\b(?<!:)(\w+)$", declaration)
    if not found or found[1] in TYPE_WORDS or declaration == f"const {found[1]}":
        return None
    return found[1] + ("..." if "..." in declaration else "")


def template_arguments(text: str, position: int) -> str:
    """`<T, N>` for the template header that precedes a kernel, if one does."""
    before = text[max(0, position - 2000) : position]
    header = re.search(r"\btemplate\s*<([^;{}]*)>[\s\w]*$", one_line(before))
    if not header:
        return ""
    return "<" + ", ".join(declared_name(part) or part for part in declarations(header[1])) + ">"


def rewrite_kernel(text: str, position: int) -> Iterator[Edit]:
    """Makes a kernel that is called on the host launch itself."""
    yield position, position + len("__global__"), "__attribute__((noipa))"
    head = KERNEL_HEAD.match(text, position)
    if not head:
        raise SystemExit(f"translate.py: cannot read the kernel {text[position : position + 80]!r}")
    close = matching(text, head.end() - 1, "()")
    body = re.compile(r"[{;]").search(text, close)
    if not body or body[0] == ";":
        return
    parameters, names = [], []
    for index, declaration in enumerate(declarations(text[head.end() : close])):
        name = declared_name(declaration)
        names.append(name or f"unnamed_{index}")
        parameters.append(declaration if name else f"{declaration} {names[-1]}")
    signature = ", ".join(parameters)
    if any(name.startswith("unnamed_") for name in names):
        yield head.end(), close, signature + "\n" * text.count("\n", head.end(), close)
    kernel = f"static_cast<void (*)({signature})>(&{head[1]}{head[2] or template_arguments(text, position)})"
    stub = f"if (!::sim::device::execution) return __device_stub__launch<{kernel}>({', '.join(names)});"
    yield body.end(), body.end(), stub


def rewrite_launch(text: str, position: int) -> Iterator[Edit]:
    start = position
    while text[start - 1].isspace():
        start -= 1
    if text[start - 1] in ">)":
        start = matching(text, start - 1, "><" if text[start - 1] == ">" else ")(", -1)
    while text[start - 1].isalnum() or text[start - 1] == "_" or "::" in text[start - 2 : start + 1]:
        start -= 1
    end = text.index(">>>", position)
    lines = "\n" * text.count("\n", start, end)
    call = one_line(text[start:position])
    yield start, end + 3, f"::sim::device::configure({one_line(text[position + 3 : end])}) ? (void)0 : {call}{lines}"


def rewrite_shared(text: str, position: int) -> Iterator[Edit]:
    keyword = re.search(r"\b(extern|static)\s+$", text[max(0, position - 20) : position])
    dynamic = keyword and DYNAMIC_SHARED.match(text, position - len(keyword[0]))
    if dynamic:
        element, name = dynamic.groups()
        yield *dynamic.span(), f"auto* {name} = static_cast<{element}*>(::sim::device::dynamic_shared());"
    else:
        yield position, position + len("__shared__"), "thread_local"


def rewrite_assembly(text: str, position: int) -> Iterator[Edit]:
    statement = ASSEMBLY.match(text, position)
    for instruction, replacement in INSTRUCTIONS.items():
        if statement and instruction in statement[2]:
            yield position, matching(text, statement.start(1), "()") + 1, replacement.format(statement[3])


def translate(text: str) -> str:
    rewriters = {
        "<<<": rewrite_launch,
        "__global__": rewrite_kernel,
        "__shared__": rewrite_shared,
        "asm": rewrite_assembly,
        "__asm__": rewrite_assembly,
    }
    pieces, done = [], 0
    for construct in CONSTRUCT.finditer(text):
        if construct[0] in rewriters:
            for start, end, replacement in rewriters[construct[0]](text, construct.start()):
                pieces += [text[done:start], replacement]
                done = end
    return "".join(pieces) + text[done:]


if __name__ == "__main__":
    sys.stdout.buffer.write(translate(sys.stdin.buffer.read().decode("latin-1")).encode("latin-1"))
