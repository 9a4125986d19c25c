"""No secret, nor the start of one, reaches a dossier, the shim's lines, a view or a bundle."""

import json
import os
import tarfile

import pytest

from harness import read_report, reader
from harness.dossier import ABORTED, STEPS, only_folder, summary

# Put together from pieces, so that no scanner takes this file for a leak.
TOKEN = "hf_" + "q7ZxK2mVb9TnR4cWj8LdY3hFs6GpA5eUq7"
GITHUB = "ghp_" + "Wj8LdY3hFs6GpA5eUq7ZxK2mVb9TnR4cWj8L"
EARLY, LATE, REMOVED, PASSWORD, NAMED = "plum-orchard-71", "velvet.anchor", "copper kettle", "marzipan", "juniper"
SECRETS = [TOKEN, GITHUB, EARLY, LATE, REMOVED, PASSWORD, NAMED]


def assert_clean(contents):
    assert contents
    leaks = [(name, secret) for name, data in contents.items() for secret in SECRETS if secret[:7].encode() in data]
    assert leaks == []


def files(root):
    return {path: os.fsencode(path) + path.read_bytes() for path in root.rglob("*") if path.is_file()}


def shims_lines(job):
    return {line: line.encode() for line in job.stderr.splitlines() if line.startswith("ncclguard: ")}


def views(source, out, env=None):
    """Every view's output, and every member of the bundle, which is left in `out`."""
    out.mkdir()
    commands = [("report", "--format", kind) for kind in ("text", "json", "html")]
    commands += [("dump", "--all"), ("list",), ("export", "-o", out / "trace"), ("bundle", "-o", out / "bundle")]
    found = {}
    for command in commands:
        done = reader(*command, source, env={**os.environ, **(env or {})})
        assert done.returncode in (0, 1), done.stderr
        found[command] = (done.stdout + done.stderr).encode()
    with tarfile.open(out / "bundle") as tar:
        found |= {member.name: tar.extractfile(member).read() for member in tar}
    return {**found, "trace": (out / "trace").read_bytes()}


def test_the_shim_masks_before_it_cuts_and_writes(run, tmp_path):
    text = f"401 for {TOKEN} at https://app:{PASSWORD}@hub with {EARLY}, {LATE} and {REMOVED}"
    steps = [f"annotate=url:{'x' * 60} https://app:{PASSWORD * 3}@hub", f"annotate=db_password:{NAMED}"]
    steps += ["putenv=OLD_PASSWORD=none", "arm", f"putenv=DOTENV_SECRET={LATE}", f"annotate=late:{'x' * 80}{LATE}"]
    steps += [f"annotate={EARLY}:step 12", f"name_thread={TOKEN}", f"throw={text.ljust(4086)}{GITHUB}"]
    env = {
        "SERVICE_TOKENS": f"another-token,{EARLY}",
        "OLD_PASSWORD": REMOVED,
        "NCCLGUARD_JOB": GITHUB,
        "NCCLGUARD_LOCAL_DIR": tmp_path / "l",
    }
    env |= {"NCCLGUARD_STALL": "x" * 55 + EARLY, "NCCLGUARD_HANDLER": f"/missing/notify?token={NAMED}"}
    job = run(STEPS, *steps, env=env)
    assert job.statuses == ABORTED
    assert TOKEN in job.stderr, "the job's own output is left as it is"
    assert "is not valid" in job.stderr
    assert "cannot start the handler" in job.stderr
    assert f"401 for {'*' * len(TOKEN)} at https://app:********@hub with " in summary(job.dossiers)
    assert f"{'*' * len(EARLY)} = step 12" in summary(job.dossiers)
    assert_clean(files(job.dossiers) | files(tmp_path / "l") | shims_lines(job))


def test_the_c_librarys_assert_text_is_masked(run):
    job = run(STEPS, "arm", f'assert_that=login("{TOKEN}")')
    assert f'login("{"*" * len(TOKEN)}")' in summary(job.dossiers)
    assert_clean(files(job.dossiers) | shims_lines(job))


def test_a_quoted_source_line_and_a_recorded_setting_are_masked(run, tmp_path):
    line = f'torch.nn.functional.embedding(index, table), dict(password="{PASSWORD}"), "{EARLY}"  #'.ljust(150) + GITHUB
    script = tmp_path / "job.py"
    script.write_text(
        "import torch\n"
        'table, index = torch.ones(4, 4, device="cuda"), torch.tensor([9], device="cuda")\n'
        f"{line}\n"
        "torch.cuda.synchronize()\n"
    )
    os.utime(script, (0, 0))
    job = run(script, env={"NCCL_TOPO_FILE": f"https://app:{PASSWORD * 70}@store/topo.xml"})
    found = views(job.dossiers, tmp_path / "views", {"SERVICE_TOKEN": EARLY})
    assert b'embedding(index, table), dict(password="********")' in found["ncclguard-bundle/report.txt"]
    assert b"https://app:***" in found["dump", "--all"]
    assert_clean(found | files(job.dossiers))


def signed(record):
    """A state record, with its sum made anew."""
    body, value = record[: record.index(b',"sum"')], 0xCBF29CE484222325
    for byte in body:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return body + b',"sum":"%08x"}\n' % (value % 2**32)


@pytest.fixture
def older(run):
    """A process's folder as a shim that masked nothing left it: the job ran with stand-ins, which are then replaced."""
    text = f"401 for {TOKEN} at https://app:{PASSWORD}@hub with {EARLY}"
    real = [text, GITHUB[:12], "db_password", NAMED, TOKEN[:15]]
    text, cut, key, value, thread = stand_ins = [chr(ord("J") + place) * len(one) for place, one in enumerate(real)]
    steps = [f"annotate=cut:{cut.rjust(88, '.')}", f"annotate={key}:{value}", f"name_thread={thread}"]
    folder = only_folder(run(STEPS, "arm", *steps, f"throw={text}").dossiers)
    for path in folder.iterdir():
        data = path.read_bytes()
        for stand_in, one in zip(stand_ins, real, strict=True):
            data = data.replace(stand_in.encode(), one.encode())
        path.write_bytes(signed(data) if path.name == "state.json" else data)
    return folder


@pytest.mark.parametrize("kind", ["folder", "log", "bundle"])
def test_views_and_bundles_of_an_older_dossier_are_masked(older, tmp_path, kind):
    assert all(TOKEN.encode() in data for data in files(older).values())
    source = tmp_path / "source"
    if kind == "folder":
        source = older.rename(older.with_name(GITHUB))
    elif kind == "log":
        source.write_bytes(b"ncclguard: " + (older / "state.json").read_bytes())
    else:
        with tarfile.open(source, "w:gz", compresslevel=1) as tar:
            tar.add(older, "job/process")
    found = views(source, tmp_path / "views", {"SERVICE_TOKEN": EARLY})
    assert_clean(found)

    (record,) = [data for name, data in found.items() if str(name).endswith("state.json")]
    assert json.loads(record)["state"] == 1
    assert record == signed(record)
    report = read_report(tmp_path / "views/bundle")
    assert (report.kind, report.json["coverage"]["unread"]) == ("host_crash", [])
    assert "at https://app:********@hub with ***" in report.text
