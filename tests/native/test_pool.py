"""The pool of threads as a neighbour in its process. test_kernels.py checks what it computes."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from support import UNIT, make_algorithm, run_python, same_weights

import canter
from canter.native import build, library, stacks
from canter.native.layers import StackLayer
from canter.native.library import Kernel
from canter.native.matmul import MatmulBackend
from canter.policy.blocks.stacks import Stack
from canter.training import assemble

BEST = library.supported()[-1]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's process files.")


def shared_call(rows=512, width=64, normalization=0):
    """Two layers, whose output is 4 × width wherever they normalise nothing."""
    x, wide, thin = (np.ones(shape, np.float32) for shape in ((rows, 4), (4, width), (width, 1)))
    sizes = (
        stacks.LayerSizes(4, width, 1, normalization, False),
        stacks.LayerSizes(width, 1, 0, 0, False),
    )
    weights = stacks.Weights(wide, None, wide[0], wide[0]), stacks.Weights(thin)
    run = partial(library.run, BEST, is_shared=True)
    (done,) = stacks.run_stacks(run, Kernel.STACKS, [stacks.for_forward(sizes, x, weights)])
    return set(done.results()[0].flat)


def in_new_process(function):
    code = f"import runpy; runpy.run_path({__file__!r})[{function.__name__!r}]()"
    result = run_python("-c", f"import sys; sys.path += {sys.path!r}; {code}")
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.fixture
def four_threads():
    library.use_threads(4, backs_off=False)
    yield
    library.use_threads(1)


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


def work_then_idle_then_fork():
    import os
    import threading

    library.use_threads(4, backs_off=False)
    before = thread_count()
    Stack(np.ones((4096, 64)), (StackLayer(np.ones((64, 64)), None, MatmulBackend(BEST)),)).output()
    print(thread_count() - before)
    shared_call(4096)
    print(thread_count() - before)
    time.sleep(0.3)  # NumPy's own threads also spin for a while.
    started = time.process_time()
    time.sleep(0.3)
    print(time.process_time() - started < 0.03)

    def work():
        while True:
            shared_call(4096)

    threading.Thread(target=work, daemon=True).start()  # It is at work in each fork, and at exit.
    for _ in range(20):
        if not (child := os.fork()):
            os._exit(0 if (shared_call(4096), thread_count()) == ({256}, 4) else 1)
        assert os.waitpid(child, 0)[1] == 0


@on_linux
@pytest.mark.slow
def test_acting_starts_no_thread_an_idle_pool_rests_and_no_fork_or_exit_hangs():
    assert in_new_process(work_then_idle_then_fork) == ["0", "3", "True"]


def run_out_of_memory():
    import resource

    from canter.hardware.updating import updating

    def by_jax(x):
        layers = (StackLayer(np.ones(shape), None, MatmulBackend(BEST)) for shape in shapes)
        return Stack(x, tuple(layers)).output()

    library.use_threads(2, backs_off=False)
    shapes, x = ((1, 2**21), (2**21, 1)), np.ones((1024, 1), np.float32)
    compiled = jax.jit(by_jax).lower(x).compile()
    jax.jit(by_jax)(x[:1]).block_until_ready()
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
    for call in (partial(shared_call, 1024, 2**21), partial(shared_call, 1024, 2**21, 2)):
        with pytest.raises(MemoryError, match="kernels"):
            call()
    with (
        pytest.raises(canter.CanterError, match="ran out of memory"),
        updating(make_algorithm("ppo")),
    ):
        compiled(x).block_until_ready()
    print(*shared_call(4096))

    # Side by side, the second stack is the helper's, and it alone needs much memory.
    def stack(rows, width):
        sizes = stacks.LayerSizes(1, width, 0, 2, False), stacks.LayerSizes(width, 1, 0, 0, False)
        ones = np.ones(width, np.float32)
        weights = stacks.Weights(ones, None, ones, ones), stacks.Weights(ones)
        return stacks.for_forward(sizes, np.ones((rows, 1), np.float32), weights)

    square = np.ones((1024, 1024), np.float32)
    sizes = [stacks.LayerSizes(1024, 1024, 0, 0, False)]
    slow = stacks.for_forward(sizes, square, [stacks.Weights(square)])
    with pytest.raises(MemoryError, match="kernels"):
        run = partial(library.run, BEST, is_shared=True)
        stacks.run_stacks(run, Kernel.STACKS, [slow, stack(2**13, 2**16)])
    print(*shared_call(4096))


@on_linux
@pytest.mark.slow
def test_running_out_of_memory_is_an_error_and_the_pool_goes_on():
    assert in_new_process(run_out_of_memory) == ["256.0"] * 2


def learn_after_a_fork_and_after_the_main_thread():
    import os
    import threading

    def learn():
        agent = canter.Agent(UNIT, UNIT, hidden=[4], rollout_steps=8, batch_size=8, epochs=1)
        for _ in range(9):
            agent.act(np.zeros(UNIT.shape))
            agent.observe(0.0, np.zeros(UNIT.shape), False, False)

    learn()
    if not (child := os.fork()):
        try:
            learn()
        except canter.CanterError as error:
            print("spawn" in str(error), flush=True)
        os._exit(0)
    os.waitpid(child, 0)
    threading.Thread(
        target=lambda: (threading.main_thread().join(), learn(), print("late"))
    ).start()


@on_linux
@pytest.mark.slow
def test_a_forked_child_is_told_that_it_cannot_learn_and_a_late_thread_can():
    assert in_new_process(learn_after_a_fork_and_after_the_main_thread) == ["True", "late"]


def outlive_a_failed_update():
    import resource

    # One layer's output is 2²⁸ bytes, which is all the room that is left below. An update has many.
    sizes = {"hidden": [2048], "batch_size": 2**15, "rollout_steps": 4, "updates_per_step": 0.25}
    agent = canter.Agent(UNIT, UNIT, algo="td3", warmup_steps=4, buffer_size=64, **sizes)
    seen, before = np.zeros(UNIT.shape), resource.getrlimit(resource.RLIMIT_AS)

    def play(steps):
        for _ in range(steps):
            agent.act(seen)
            agent.observe(1.0, seen, False, False)

    play(4)
    action = agent.policy.act(seen)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, before[1]))
    with pytest.raises(canter.CanterError, match=r"out of memory.*replay buffer starts empty"):
        play(4)
    resource.setrlimit(resource.RLIMIT_AS, before)
    agent.save("agent")
    print((canter.load("agent").act(seen) == action).all())
    play(8)
    print((agent.policy.act(seen) != action).all())


@on_linux
@pytest.mark.slow
def test_an_agent_that_ran_out_of_memory_can_save_and_go_on():
    assert in_new_process(outlive_a_failed_update) == ["True", "True"]


LONG_SUMS = """
import os, sys
os.environ["PJRT_NPROC"] = sys.argv[1]
import canter, jax
jax.devices()
canter.train("Pendulum-v1", out=sys.argv[1], steps=65536, num_envs=256, batch_size=32768, epochs=1,
             rollout_steps=128, hidden=[8], preset=False, eval_every=0, final_episodes=1)
"""


@pytest.mark.slow
def test_it_changes_nothing_that_other_code_started_jax_with_many_threads():
    for threads in (1, 4):
        assert run_python("-c", LONG_SUMS, threads).returncode == 0
    assert same_weights("1", "4")


BACKING_OFF = """
#define _DEFAULT_SOURCE
#include <stdio.h>
#include "pool.h"
static Nanoseconds time_;
static void jobs(int count, int threads, int absent, Nanoseconds waited) {
    pool = (__typeof__(pool)){.rest = pool.rest, .changed_at = pool.changed_at};
    for (int i = 0; i < count && !pool.limit; i++) {
        note_job(threads, absent, time_ += 100000 + waited, 100000, waited);
    }
    printf("%d:%d ", pool.limit, (int)(pool.rest / MILLISECOND));
}
int main(void) {
    jobs(9999, 8, 1, 50000);      // A little late, and one of seven helpers away.
    jobs(1, 8, 0, 9000000000);    // One long stop.
    jobs(9999, 8, 7, 0);          // No helper has a core.
    jobs(9999, 2, 0, 3000000);    // One is held up, in jobs that need only two threads.
    jobs(9999, 2, 0, 0);
    jobs(9999, 2, 1, 0);          // After a calm, the rest starts short again.
}
"""


@on_linux
@pytest.mark.skipif(not shutil.which("gcc"), reason="It needs GCC.")
def test_the_pool_backs_off_from_a_crowd_and_from_nothing_else():
    Path("jobs.c").write_text(BACKING_OFF)
    subprocess.run(["gcc", "-pthread", "-I", build.SOURCES, "jobs.c"], check=True)
    found = subprocess.check_output(["./a.out"], text=True).split()
    assert found == ["0:0", "0:0", "4:25", "1:50", "0:50", "1:25"]


@pytest.mark.usefixtures("four_threads")
def test_several_callers_at_once_each_get_their_own_result():
    widths = list(range(40, 140))
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(partial(shared_call, 4096), widths))
    assert found == [{4 * width} for width in widths]


@pytest.mark.usefixtures("four_threads")
def test_helpers_treat_tiny_numbers_as_their_caller_does():
    """XLA makes them zero, and NumPy keeps them."""
    x, weight = np.full((20_000, 64), 1e-22, np.float32), np.full((64, 64), 1e-22, np.float32)
    layers = (StackLayer(weight, None, MatmulBackend(BEST)),)
    wanted = stacks.for_forward(
        [stacks.LayerSizes(64, 64, 0, 0, False)], x, [stacks.Weights(weight)]
    )
    by_jax = jax.jit(lambda x: Stack(x, layers).output())
    for _ in range(5):
        assert not np.asarray(by_jax(x)).view(np.int32).any()
        (done,) = stacks.run_stacks(
            partial(library.run, BEST, is_shared=True), Kernel.STACKS, [wanted]
        )
        assert (done.results()[0] > 0).all()


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots", "four_threads")
@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "ppo", "num_envs": 8, "rollout_steps": 16, "learning_rate_schedule": "constant"},
        {"algo": "sac", "rollout_steps": 64, "warmup_steps": 64, "critic_width": 96},
    ],
)
def test_a_run_resumes_exactly_on_a_machine_of_another_size(settings, monkeypatch):
    settings = settings | {"preset": False, "eval_every": 0, "final_episodes": 1, "quiet": True}
    settings |= (
        {"learning_rate_schedule": "constant", "updates_per_step": 0.2}
        if settings["algo"] == "sac"
        else {}
    )
    used, use_threads = [], library.use_threads
    monkeypatch.setattr(
        library, "use_threads", lambda count: (used.append(count), use_threads(count))
    )
    monkeypatch.setattr(assemble, "available_cores", lambda: 4)
    canter.train("Pendulum-v1", out="whole", steps=256, threads=1, **settings)
    canter.train("Pendulum-v1", out="halves", steps=128, threads=4, **settings)
    monkeypatch.setattr(assemble, "available_cores", lambda: 3)
    canter.resume("halves", steps=256, quiet=True)
    assert list(dict.fromkeys(used)) == [1, 4, 3] and same_weights("whole", "halves")
