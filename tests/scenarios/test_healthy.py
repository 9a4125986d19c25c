"""A healthy job computes the same bits under the shim, which says nothing."""

from harness.expect import expect_healthy


def test_ddp_trains_to_the_same_weights(launch):
    plain, guarded = (launch("examples/healthy.py", ranks=2, torchrun=True, shim=shim) for shim in (False, True))
    assert plain.wait().statuses == [0]
    expect_healthy(guarded.wait())
    assert plain.stdout.count("weights ") == 2
    assert guarded.stdout == plain.stdout
    assert guarded.stderr.count("\n") == plain.stderr.count("\n")
    assert not plain.dossiers.exists()


def test_a_cpp_program_gets_its_sum(run):
    job = run("examples/healthy.cu", ranks=2)
    expect_healthy(job)
    assert [(rank.stdout, rank.stderr) for rank in job.ranks] == [("sum 19\n", "")] * 2
