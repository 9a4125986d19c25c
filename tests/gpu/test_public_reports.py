"""Ten failures from public reports. The verdicts are model-labelled, from each report's stated cause."""

import pytest

from harness import marked
from harness.expect import cancel_when_idle

JOB = "tests/gpu/jobs/public_reports.py"
ENV = {"GLOO_SOCKET_IFNAME": "lo", "TORCHINDUCTOR_COMPILE_THREADS": 1}
ANY = None  # every rank fails alike, and the launcher may end some first

# The case, how many ranks torchrun starts, whether it hangs, and the kind and ranks of its verdict.
CASES = [
    ("last_batch_of_one", None, False, "exception", [1]),
    ("cleanup_hides_exception", 2, True, "exception", [1]),
    ("unused_layer", 2, False, "exception", ANY),
    ("evaluation_keeps_logits", None, False, "out_of_memory", [0]),
    ("mask_during_capture", 2, False, "cuda_error", ANY),
    ("more_ranks_than_gpus", 2, False, "cuda_error", [1]),
    ("tokenizing_outlasts_store", 2, False, "rank_stalled", [0]),
    ("prefetch_worker_died", 3, True, "rank_stalled", [2]),
    ("no_labels_on_one_rank", 2, False, "nonfinite_input", [1]),
    ("compiled_cache_too_short", None, False, "device_fault", [0]),
]


@pytest.mark.parametrize(("case", "ranks", "hangs", "kind", "blamed"), CASES, ids=[case[0] for case in CASES])
def test_the_verdict(launch, case, ranks, hangs, kind, blamed):
    job = launch(JOB, case, ranks=ranks, torchrun=bool(ranks), env={**ENV, "CUDA_VISIBLE_DEVICES": 0})
    report = cancel_when_idle(job, 7) if hangs else job.wait().report()
    assert (report.kind, report.exit_code) == (kind, 1)
    assert blamed is ANY or report.ranks == blamed
    assert str(marked(JOB, case)) in report.text
