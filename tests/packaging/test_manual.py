"""The man page and the shell's completion, held against --help."""

import re
import shlex

import pytest

from harness import BUILD, reader


def verbs():
    return re.findall(r"^  ([a-z]+)  ", reader("--help").stdout, re.MULTILINE)


def flags(verb):
    return set(re.findall(r"^  (?:-\w,)?(--[a-z-]+)", reader(verb, "--help").stdout, re.MULTILINE))


@pytest.fixture
def complete(shell):
    def offers(line):
        words = ["ncclguard", *line.replace("=", " = ").split(" ")]
        script = BUILD / "share/bash-completion/completions/ncclguard"
        call = f"COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}; _ncclguard"
        return set(shell(f'set -u; source {script}; {call}; echo "${{COMPREPLY[@]}}"').split())

    return offers


def test_the_man_page_has_every_verb_flag_and_variable(shell):
    page = shell(f"MANWIDTH=200 LC_ALL=C man --warnings -l {BUILD}/share/man/man1/ncclguard.1")
    assert "warning:" not in page
    sections = dict(re.findall(r"^   ncclguard (\w+)\n((?: {7}.*\n|\n)*)", page, re.MULTILINE))
    assert list(sections) == verbs() != []
    for verb, text in sections.items():
        assert set(re.findall(r"^ {7}(?:-\w, )?(--[a-z-]+)", text, re.MULTILINE)) == flags(verb) - {"--help"}
    variables = set(re.findall(r"NCCLGUARD_[A-Z_]+", reader("run", "--help").stdout))
    assert set(re.findall(r"NCCLGUARD_[A-Z_]+", page.split("\nENVIRONMENT\n")[1])) == variables != set()


def test_completion_offers_every_verb_and_flag(complete):
    assert complete("") == set(verbs()) != set()
    for verb in verbs():
        assert complete(f"{verb} --") == flags(verb)


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("re", "report"),
        ("help du", "dump"),
        ("report --format ", "text json html"),
        ("report --format=j", "json"),
        ("report --format json --j", "--job"),
        ("report ", ""),
        ("explain dea", "deadlock"),
        ("run --grace ", "forever"),
        ("run --on-abort ", "grace abort"),
        ("run --dir ", ""),
        ("run --autopsy ", "0 1"),
        ("run --autopsy --ta", "--tags"),
        ("run --autopsy 1 --tags=exact --can", "--canary"),
        ("run --tags exact -- dirnam", "dirname"),
        ("run --autopsy dirnam", "dirname"),
        ("run python --ta", ""),
        ("run -- python --tags ", ""),
        ("absent --", ""),
    ],
)
def test_completion_follows_the_line(complete, line, offers):
    assert complete(line) == set(offers.split())
