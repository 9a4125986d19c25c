"""python_job.py PROBE CASE: launches through the probe, naming each launch by the stack that Python itself sees.

"thread:CASE" runs the case on a new thread, which a free-threaded build gives its own copies of the bytecode.
"""

import asyncio
import ctypes
import functools
import gc
import json
import os
import queue
import signal
import sys
import threading
import time

probe = ctypes.CDLL(sys.argv[1])  # its calls let go of the GIL, as PyTorch's do
probe_launch = probe["__cudaProbeLaunch"]


def stack_from(frame):
    frames = []
    while frame:
        frames.append([frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name])
        frame = frame.f_back
    return frames


def seen():
    return json.dumps(stack_from(sys._getframe(1))).encode()


def launch():
    probe_launch(seen(), 0)


def define(source, file, **names):
    namespace = {"launch": launch, "probe": probe, "probe_launch": probe_launch, "seen": seen, **names}
    exec(compile(source, file, "exec"), namespace)
    return namespace


def on_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def shapes():
    def generator():
        launch()
        yield
        launch()

    async def coroutine():
        await asyncio.sleep(0)
        launch()

    class Layer:
        def __init__(self):
            launch()

        def __getitem__(self, _):
            launch()

        def __iter__(self):
            launch()
            return iter([0])

    class Name(str):
        pass

    for _ in range(100):  # long enough for the interpreter to specialise
        launch()
        list(generator())
        [launch() for _ in range(1)]
        Layer()[0]
        list(launch() for _ in Layer())
        sorted([0], key=lambda _: launch())
        functools.partial(launch)()
        try:
            raise ValueError
        except ValueError:
            launch()
    asyncio.run(coroutine())
    on_thread(launch)
    define("x = (\n1,\n" + "\n" * 70000 + "launch(\n),\n2)\nlaunch()\n" + "x = 1\n" * 3000 + "launch()", "long.py")
    define("while launch():\n" + "\n" * 300 + " pass\nlaunch()", "backwards.py")
    for file in ("caf\xe9.py", "\u8bad\u7ec3.py", "\U0001f680.py", os.fsdecode(b"\xff.py"), Name("subclass.py")):
        define("def \u6b65(): launch()\n\u6b65()", file)


def reused_addresses():
    """The allocator hands each step the addresses that the last one had."""
    addresses = set()
    for step in range(2000):
        code = compile("\n" * (step % 7) + "launch()", f"step{step % 5}.py", "exec")
        addresses.add(id(code))
        exec(code, {"launch": launch})
        del code
        if step % 100 == 0:
            gc.collect()  # nothing else frees code in a free-threaded build
    assert len(addresses) < 1000


def moving_generators():
    """A throw puts the outer generator on the stack as it is, still in the bytecode of the thread that last ran it."""

    def inner():
        while True:
            try:
                yield launch()
            except ValueError:
                launch()

    def outer():
        yield from inner()

    generator = outer()
    for _ in range(10):
        on_thread(next, generator)
        generator.throw(ValueError)
        next(generator)
        on_thread(generator.throw, ValueError)


def crowd():
    """Threads launch at once from code that is new to all of them, while old code is freed and their stacks are read.

    There are enough of them for each code object's array of bytecode copies to be replaced twice.
    """
    count, rounds = 40, 50
    namespaces = []

    def renew():
        line = len(namespaces) % 10 + 1
        source = "\n" * (line - 1) + "def shared(depth): return shared(depth - 1) if depth else launch()"
        namespaces[:] = [None] * len(namespaces) + [define(source, f"{line}.py")]
        if line == 1:
            probe.probe_threads()  # this one is sure to find the workers
            gc.collect()
            sys._clear_internal_caches()  # frees the copies of threads that have ended

    def work():  # [work]
        for _ in range(rounds // 2):
            barrier.wait()
            for depth in range(3):
                namespaces[-1]["shared"](depth)

    assert not sys._is_gil_enabled()
    barrier = threading.Barrier(count, renew)
    launch()
    for _ in range(2):
        workers = [threading.Thread(target=work) for _ in range(count)]
        for worker in workers:
            worker.start()
        for _ in range(15):
            probe.probe_threads()
        for worker in workers:
            worker.join()
        renew()


def other_version():
    """The interpreter claims to be the version in the next argument."""
    ctypes.pythonapi.Py_GetVersion.restype = ctypes.c_void_p
    claim = f"{sys.argv[3]} (main)\0".encode()
    ctypes.memmove(ctypes.pythonapi.Py_GetVersion(), claim, len(claim))
    launch()
    launch()


def deep():
    def descend(depth):
        return descend(depth - 1) if depth else probe_launch(b"deep", 0)  # [deep]

    descend(500)


def flood():
    def step(name):
        probe_launch(name, 0)  # [flood]

    for round_ in range(2):
        step(b"known")
        for file in range(0 if round_ else 70):
            define("probe_launch(b'flood', 0)\n" * 1000, f"flood{file}.py")


def packages():
    source = "def call(inner): inner()"
    torch = define(source, "/venv/lib/python3.12/site-packages/torch/nn/functional.py")["call"]
    generated = define(source, "/tmp/torchinductor_me/ab/cabc.py")["call"]
    library = define(source, "/venv/lib/python3.12/site-packages/vllm/model.py")["call"]
    command = define(source, "/venv/bin/vllm")["call"]
    kernel = functools.partial(generated, functools.partial(torch, functools.partial(probe_launch, b"", 0)))
    library(kernel)  # [job]
    for outermost in (functools.partial(library, kernel), kernel):
        on_thread(command, outermost)


def autograd():
    numbered = len(sys.argv) > 3 and ctypes.CDLL(sys.argv[3])
    source = "def _engine_run_backward(run, *arguments): run(*arguments)"
    backward = define(source, "/venv/site-packages/torch/autograd/graph.py")["_engine_run_backward"]
    run = numbered.run_backward if numbered else probe.probe_launch_on_thread
    backward(run, b"pt_autograd_0", b"first")  # [first backward]
    backward(run, b"pt_autograd_0", b"second")  # [second backward]
    backward(probe.probe_launch_on_thread, b"worker", b"not autograd")

    rival = threading.Thread(target=backward, args=(queue.SimpleQueue().get,), daemon=True)
    rival.start()
    while sys._current_frames()[rival.ident].f_code.co_name != "_engine_run_backward":
        time.sleep(0.01)
    backward(run, b"pt_autograd_0", b"ambiguous")


def threads():
    def blocked():
        queue.SimpleQueue().get()

    def churn():
        while True:
            define("def f(n): return f(n - 1) if n else 0\nf(150)", "churn.py")  # [churn]
            helper = threading.Thread(target=int)
            helper.start()  # [start]
            helper.join()  # [join]

    waiter = threading.Thread(target=blocked, daemon=True)
    waiter.start()
    while sys._current_frames()[waiter.ident].f_code.co_name != "blocked":
        time.sleep(0.01)
    busy = threading.Thread(target=churn, daemon=True)
    busy.start()
    for _ in range(200):
        probe.probe_threads()  # [main]
    print(json.dumps([waiter.native_id, busy.native_id, stack_from(sys._current_frames()[waiter.ident])]), flush=True)


def freed_code():
    """Frees code objects all over the heap, so that some share a count with those of the sleeping main thread."""

    def free_code():
        while True:
            [freed_code.__code__.replace() for _ in range(2000)]

    sys.setswitchinterval(1e-4)  # the main thread needs the GIL between its calls
    threading.Thread(target=free_code, daemon=True).start()
    for _ in range(500):
        probe.probe_threads()  # [beside freed code]


def half_linked():
    """Leaves the list of threads as a thread does that is preempted while it adds a new one at the head."""
    main_interpreter = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Main", ctypes.pythonapi))
    head = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("PyInterpreterState_ThreadHead", ctypes.pythonapi))
    newcomer = ctypes.create_string_buffer(512)
    ctypes.c_void_p.from_address(head(main_interpreter())).value = ctypes.addressof(newcomer)
    probe.probe_threads()  # [half linked]


def cost():
    """Not a test: prints the nanoseconds that a known stack of 30 frames costs."""

    def descend(depth):
        return descend(depth - 1) if depth else min([*map(probe.probe_cost, [2000] * 100)])

    probe.probe_cost.restype = ctypes.c_double
    print(f"{descend(27):.0f} ns")
    sys.exit()


where, _, case = sys.argv[2].rpartition(":")
if where:
    on_thread(globals()[case])
else:
    globals()[case]()
os.kill(os.getpid(), signal.SIGKILL)
