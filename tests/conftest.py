"""Options, markers and fixtures for every test that starts processes."""

import fcntl
import os
import resource
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import READER, Backend, Job, archive, sanitizers  # noqa: E402

MARKERS = {
    "gpu": "needs a real GPU (all of tests/gpu)",
    "sim": "needs the simulator (all of tests/process)",
    "torch": "needs the real PyTorch, on a GPU or with --torch (all of tests/frameworks)",
    "alone": "no other test may use the GPU meanwhile",
    "slow": "takes minutes, and runs only with --slow",
    "unsanitized(*sanitizers, reason)": "cannot work under these sanitizers",
    "unchecked(check, reason)": "its processes run without this check: leaks or locked_mutexes",
}
FOLDER_MARKERS = {"gpu": "gpu", "process": "sim", "frameworks": "torch"}
SHOWN_CHARACTERS = 3000  # of each output, when a test fails
SCRATCH = "HARNESS_SCRATCH"  # names a folder that xdist's workers share
JOBS = pytest.StashKey[list[Job]]()
FAILURE = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption("--backend", choices=("sim", "gpu"), default="sim", help="run over the simulator or a real GPU")
    parser.addoption("--torch", metavar="VERSION", help="run this PyTorch of .deps/torch over the simulator")
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes")
    parser.addoption("--save", type=Path, metavar="FILE.tar.xz", help="keep output, reports and dossiers (15 MB)")


class Controller:
    """The part that runs once, however many workers there are."""

    def __init__(self, save):
        self.save = save
        self.left_out = []
        self.scratch = Path(tempfile.mkdtemp(prefix="ncclguard-tests-"))
        os.environ[SCRATCH] = str(self.scratch)

    def pytest_runtest_logfinish(self):
        if self.save:  # after every test, so that a run which is cut short leaves an archive too
            self.left_out = archive.assemble(self.scratch, self.save)

    def pytest_terminal_summary(self, terminalreporter):
        if self.left_out:
            terminalreporter.write_line(f"{self.save} had no room for: {', '.join(self.left_out)}")

    def pytest_unconfigure(self):
        shutil.rmtree(self.scratch)


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Controller(config.getoption("save")))


def pytest_report_header(config):
    return "backend: " + ("a real GPU" if config.getoption("backend") == "gpu" else "simulated CUDA and NCCL")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    other = "gpu" if config.getoption("backend") == "sim" else "sim"
    for item in items:
        if marker := FOLDER_MARKERS.get(item.path.parent.name):
            item.add_marker(marker)
        if item.get_closest_marker(other):
            item.add_marker(pytest.mark.skip(reason=f"needs --backend {other}"))
        if item.get_closest_marker("torch") and other == "gpu" and not config.getoption("torch"):
            item.add_marker(pytest.mark.skip(reason="needs the real PyTorch: make test-frameworks"))
        if item.get_closest_marker("slow") and not config.getoption("slow"):
            item.add_marker(pytest.mark.skip(reason="needs --slow"))
        for marker in item.iter_markers("unsanitized"):
            if clash := sanitizers.ACTIVE.intersection(marker.args):
                item.add_marker(pytest.mark.skip(reason=f"not with SANITIZE={min(clash)}: {marker.kwargs['reason']}"))
    items.sort(key=lambda item: item.get_closest_marker("alone") is not None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        item.stash[FAILURE] = report.longreprtext
        for job in item.stash.get(JOBS, []):
            outputs = {
                path.name: path.read_text(errors="replace") for path in sorted(job.folder.glob("*.[oe][ur][tr]"))
            }
            texts = {name: text[-SHOWN_CHARACTERS:] for name, text in outputs.items()} | job.describe()
            texts.pop("report.json", None)
            report.sections += [(f"{job.folder.name}/{name}", text) for name, text in texts.items() if text]
    return report


@pytest.fixture(scope="session", autouse=True)
def sanitizer_logs(tmp_path_factory):
    """Each worker has its own folder, which every process that it starts inherits."""
    logs = tmp_path_factory.mktemp("sanitizers")
    if sanitizers.ACTIVE:
        os.environ.update(sanitizers.options(logs))
    return logs


@pytest.fixture(autouse=True)
def no_sanitizer_report(request, monkeypatch, sanitizer_logs):
    """Looks once the test's processes have ended, whatever their statuses were."""
    for marker in request.node.iter_markers("unchecked"):
        name, option = sanitizers.TURN_OFF[marker.args[0]]
        monkeypatch.setenv(name, f"{os.environ.get(name, '')}:{option}")
    yield
    if reports := sanitizers.take_reports(sanitizer_logs):
        pytest.fail(f"a sanitizer reported:\n{reports}", pytrace=False)


@pytest.fixture(scope="session")
def backend(request):
    return Backend(request.config.getoption("backend"), request.config.getoption("torch"))


@pytest.fixture
def gpu_turn(request, backend):
    """Shares the GPU with other workers, or has it alone. The queue keeps newcomers behind one that waits."""
    scratch = Path(os.environ[SCRATCH])
    alone = request.node.get_closest_marker("alone") and not backend.simulated
    with (scratch / "gpu.lock").open("w") as gpu:
        with (scratch / "queue.lock").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(gpu, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def save_jobs(item, jobs, folder):
    for job in jobs:
        if not job.reports and job.dossiers.is_dir() and READER.exists():
            job.report()
        for name, text in job.describe().items():
            (job.folder / name).write_text(text)
    if FAILURE in item.stash:
        (folder / "failure.txt").write_text(item.stash[FAILURE])
    archive.save_test(Path(os.environ[SCRATCH]), item.nodeid, folder, failed=FAILURE in item.stash)


@pytest.fixture
def launch(request, backend, tmp_path, gpu_turn):
    """launch(program, *arguments, timeout=, **options of Job.start) starts a job, which ends with the test."""
    jobs = request.node.stash.setdefault(JOBS, [])

    def start(program, *arguments, timeout=90, **options):
        jobs.append(Job(backend, tmp_path / f"job{len(jobs)}", timeout))
        jobs[-1].start([*backend.command(program), *map(str, arguments)], **options)
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()
    if request.config.getoption("save"):
        save_jobs(request.node, jobs, tmp_path)
    if FAILURE not in request.node.stash:
        for job in jobs:  # journals have their blocks reserved, and a suite's worth would fill a disk
            shutil.rmtree(job.folder, ignore_errors=True)


@pytest.fixture
def run(launch):
    """As `launch`, and waits for the job's end."""
    return lambda *arguments, **options: launch(*arguments, **options).wait()
