"""`make install`, and what works from its folder alone."""

import re

import pytest

from harness import BUILD, ROOT, read_report, reader

C_PROGRAM = '#include <ncclguard/ncclguard.h>\nint main(void) { return ncclguardAnnotate("a", "b") == -1 ? 7 : 0; }\n'


def test_the_demo_runs_from_a_moved_installation(shell, prefix, expect_demo):
    expect_demo(shell("ncclguard demo --simulator", path=prefix / "bin"))
    assert shell("ncclguard path", path=prefix / "bin") == f"{prefix}/lib/libncclguard.so\n"


def test_no_binary_looks_for_libraries_outside_the_installation(shell, prefix):
    dynamic = shell(f"find {prefix} -type f -perm -u+x -exec readelf --dynamic {{}} +")
    folders = ":".join(re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic)).split(":")
    assert [folder for folder in folders if not folder.startswith("$ORIGIN")] == []
    assert "libnccl.so" not in shell(f"readelf --dynamic {prefix}/lib/ncclguard/gpu/probe")


@pytest.mark.parametrize("folder", ["lib", "elsewhere"])
def test_the_bare_name_is_enough_to_preload(shell, prefix, tmp_path, folder):
    (prefix / "elsewhere").mkdir()
    (prefix / "elsewhere/libncclguard.so").symlink_to(prefix / "lib/libncclguard.so")
    shell(f"LD_LIBRARY_PATH=prefix/{folder} LD_PRELOAD=libncclguard.so {BUILD}/sim/examples/device_fault", status=1)
    report = read_report(tmp_path / "state/ncclguard")
    assert (report.kind, report.verdict["site"]["function"]) == ("device_fault", "main")


def test_pkg_config_builds_a_caller_and_names_the_shim(shell, prefix, tmp_path):
    env = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    (tmp_path / "caller.c").write_text(C_PROGRAM)
    shell("cc caller.c $(pkg-config --cflags --libs ncclguard) && ./a.out", status=7, env=env)
    shell("test $(pkg-config --variable=shim ncclguard) -ef prefix/lib/libncclguard.so", env=env)
    assert "ncclguard " + shell("pkg-config --modversion ncclguard", env=env) == reader("--version").stdout


def test_doctor_takes_nccl_from_its_python_environment(shell, prefix):
    packages = prefix / "lib/python3.12/site-packages/nvidia/nccl/lib"
    packages.mkdir(parents=True)
    moved = (prefix / "lib/ncclguard/sim/lib/libnccl.so.2").rename(packages / "libnccl.so.2")
    text = shell("ncclguard doctor --simulator", status=(0, 3), path=prefix / "bin")
    assert str(moved) in text
    assert "named planted_fault" in text


def test_doctor_names_an_nccl_that_does_not_load(shell, prefix):
    (prefix / "lib/ncclguard/sim/lib/libnccl.so.2").write_text("damaged")
    text = shell("ncclguard doctor --simulator", status=1, path=prefix / "bin")
    assert re.search(r"FAILED +all-reduce .*libnccl.so.2.*LD_LIBRARY_PATH", text)


def test_a_missing_program_is_named(shell, prefix):
    (prefix / "lib/ncclguard/sim/demo").unlink()
    assert "sim/demo: No such file" in shell("ncclguard demo --simulator", status=2, path=prefix / "bin")


def test_the_alerts_and_the_dashboard_are_installed(shell, prefix):
    shell(f"diff -r {ROOT}/examples/monitoring {prefix}/share/doc/ncclguard/examples/monitoring")


def test_uninstall_takes_its_own_files_and_no_other(shell, prefix):
    (prefix / "lib/other.so").touch()
    shell(f"make uninstall PREFIX={prefix}", cwd=ROOT)
    assert [path.name for path in prefix.rglob("*") if path.is_file() or "ncclguard" in path.name] == ["other.so"]


def test_each_library_that_is_built_with_has_its_licence(prefix):
    libraries = set(re.findall(r"^build +apt +(\S+-dev)", (ROOT / "mk/packages.txt").read_text(), re.MULTILINE))
    others = {"nettle-dev": "libnettle8", "libunwind-dev": "libunwind8", "libboost-stacktrace-dev": "libboost1.74-dev"}
    text = (prefix / "share/doc/ncclguard/licences.txt").read_text()
    assert libraries
    assert [name for name in libraries if f"== {others.get(name, name)} ==" not in text] == []


def test_a_portable_wheel_may_lack_no_licence(shell):
    assert "found none for libdw-dev" in shell(f"{ROOT}/tools/packaging/licences --complete . .", status=1)
