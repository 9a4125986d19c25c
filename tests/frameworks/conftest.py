import pytest

from harness import caught_fault

BACKENDS = {"legacy": {"TORCH_DIST_USE_NCCL2": 0}, "nccl2": {"TORCH_DIST_USE_NCCL2": 1}}
FIRST_WITH_NCCL2 = (2, 14)
FIRST_WITH_NCCL2_BY_DEFAULT = (2, 15)
FIRST_WITHOUT_LEGACY = (2, 16)


@pytest.fixture(scope="session")
def has_nccl2_by_default(backend):
    return backend.release_of("torch") >= FIRST_WITH_NCCL2_BY_DEFAULT


@pytest.fixture
def selecting(backend):
    """selecting(name) gives the variables that make "nccl" that backend, or skips."""

    def variables(name):
        release = backend.release_of("torch")
        if release < FIRST_WITH_NCCL2 if name == "nccl2" else release >= FIRST_WITHOUT_LEGACY:
            pytest.skip(f"this PyTorch has no {name} backend")
        return BACKENDS[name]

    return variables


@pytest.fixture(params=BACKENDS)
def each_backend(request, selecting):
    return selecting(request.param)


@pytest.fixture
def launch_caught_fault(launch, backend):
    """On the simulator the kernel has no code, so its second launch is made to fail."""

    def start(*arguments, only_rank=None, env=None, **options):
        flags, env = [] if only_rank is None else [f"--only-rank={only_rank}"], dict(env or {})
        if backend.simulated:
            flags.append("--light")
            where = "" if only_rank is None else f",rank={only_rank}"
            env.update(CUDASIM_INJECT=f"kernel={caught_fault.KERNEL},nth=2,code=710{where}", CUDASIM_WINDOW_MS=1000)
        return launch(caught_fault.SCRIPT, *flags, *arguments, **{"ranks": 2, "env": env, "timeout": 150, **options})

    return start
