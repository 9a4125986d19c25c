"""Jobs that start other processes: SHAPE and its arguments. Each shape is a function here."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time

from support import RANK, await_file, gate


def work(bad=False):
    import torch

    table = torch.ones(4, 4, device="cuda")
    return torch.nn.functional.embedding(torch.tensor([9 * bad], device="cuda"), table).sum().item()  # [fault]


def tool(how):
    """A helper's own life."""
    if how != "abort":
        work(how == "fault")
    if how.endswith("abort"):
        os.abort()


def helper(how, start, then):
    """Runs a tool from rank 0, and then does as told."""
    if "RANK" in os.environ:
        from common import join

        join()
    if start != "first":
        work()
    if RANK == 0:
        command = f"{sys.executable} {__file__} tool {how}"
        if start == "daemon":
            subprocess.run(f"(setsid {command}; touch done) &", shell=True, start_new_session=True)
            await_file("done")
        else:
            subprocess.run(f"{command} | cat" if start == "pipe" else f"exec {command}", shell=True)
        if then == "give_up":
            sys.exit(1)
        work(then == "fault")
        if then == "fail":
            sys.exit(1)
    if "RANK" in os.environ and then == "finish":
        import torch.distributed as dist

        dist.barrier()
        dist.destroy_process_group()


def task(argument):
    barrier, bad = argument
    work()
    barrier.wait()  # so that each worker takes one task
    if bad == "crash":
        os.abort()
    return work(bad == "fault")


def pool(method, bad="", then=""):
    """The parent uses no GPU, unless it is to `work_first`."""
    if then == "work_first":
        work()
    context = multiprocessing.get_context(method)
    with context.Manager() as manager, context.Pool(2) as workers:
        barrier = manager.Barrier(2)
        results = workers.map_async(task, [(barrier, bad), (barrier, "")], chunksize=1)
        if bad != "crash":
            results.get()
        if then == "catch":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if then in ("catch", "wait") or bad == "crash":
            gate("never")
        if then == "raise":
            raise ValueError
    if then == "go_on":
        gate("never")


def serve(rank, idle):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", NCCL_HOSTID=f"rank{rank}")
    import torch
    import torch.distributed as dist
    from common import join

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    join()
    if rank == 1 and idle == "in_nccl":
        dist.broadcast(torch.zeros(1, device="cuda"), 0)
    open(f"serving{rank}", "w").close()
    if rank == 1:
        torch.cuda.synchronize()
        for _ in range(6000):  # Python acts on a signal that comes just before a sleep only after it
            time.sleep(0.1)


def server(stop, idle="asleep"):
    """Rank 0 starts rank 1, and stops it in that way."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    worker = multiprocessing.get_context("spawn").Process(target=serve, args=(1, idle))
    worker.start()
    serve(0, idle)
    await_file("serving1")
    with contextlib.ExitStack() as shutdown:
        shutdown.callback(worker.join)
        shutdown.callback(
            os.kill, worker.pid, {"kill": signal.SIGKILL, "interrupt": signal.SIGINT}.get(stop, signal.SIGTERM)
        )
        if stop == "when_asked":
            print(f"worker {worker.pid}")
            gate("stop")


def reduce_alone(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", NCCL_HOSTID=f"rank{rank}")
    import torch
    import torch.distributed as dist
    from common import join

    join()
    if rank == 0:
        dist.all_reduce(torch.zeros(1, device="cuda"))
    open(f"ready{rank}", "w").close()
    torch.cuda.synchronize()
    time.sleep(600)


def wrapper(stop):
    """Uses no GPU. It stops two ranks that hang, after some seconds or at the signal of that name, and exits with 0."""
    ranks = [multiprocessing.get_context("spawn").Process(target=reduce_alone, args=(rank,)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    await_file("ready0")
    await_file("ready1")
    if stop == "after_a_kill":
        subprocess.run(f"kill -9 {ranks[1].pid}", shell=True)
        ranks[1].join()
        ranks[0].kill()
        sys.exit(1)
    if stop.isdigit():
        time.sleep(int(stop))
    else:
        signal.signal(signal.Signals[stop], lambda *_: sys.exit(0))
        with contextlib.suppress(SystemExit):
            gate("never")
    for rank in ranks:
        rank.terminate()
        rank.join()


def peer_dies(where):
    """Rank 0 ignores its helper's fault and waits, in a collective or on the host. Then rank 1 is killed."""
    import torch
    import torch.distributed as dist
    from common import join

    if join() == 1:
        await_file("helped")
        os.kill(os.getpid(), signal.SIGKILL)
    if where == "collective":
        dist.all_reduce(torch.zeros(1, device="cuda"))
    subprocess.run([sys.executable, __file__, "tool", "fault"])
    open("helped", "w").close()
    time.sleep(600)


def evaluation():
    """A trainer on one GPU works past a failed job of two ranks."""
    work()
    subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            __file__,
            "helper",
            "work",
            "direct",
            "fault",
        ]
    )
    work()


def idle(name):
    work()
    open(name, "w").close()
    time.sleep(600)


def many_workers(count, last):
    """Stops each of them in turn, but for the last, which another process may kill."""
    import torch  # noqa: F401  # once for all workers

    for index in range(int(count)):
        worker = multiprocessing.get_context("fork").Process(target=idle, args=(f"idle{index}",))
        worker.start()
        await_file(f"idle{index}")
        if index + 1 == int(count) and last == "killed":
            subprocess.run(f"kill -9 {worker.pid}", shell=True)
        else:
            worker.terminate()
        worker.join()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
