"""Which jobs start, and in which process. Stand-ins for the processes reply as a test asks."""

from types import SimpleNamespace

import pytest

from canter import CanterError
from canter.envs.source import find
from canter.experiments import scheduler as scheduling
from canter.experiments.jobs import JobPlan, JobResult
from canter.remote.protocol import Reply
from canter.system.console import Console

FINISHED = Reply("done", JobResult("finished"))
LOST = Reply("lost", "The node died.")
CHECKPOINT = Reply("event", {"run.json": b""})


class FakeRemote:
    def __init__(self, threads=1, replies=()):
        self.threads, self.replies, self.is_closed = threads, list(replies), False

    def call(self, method, job):
        assert not self.is_closed

    def receive(self, seconds):
        return self.replies.pop(0) if self.replies else None

    def stop(self):
        pass

    def close(self):
        self.is_closed = True


def submit(scheduler, name, threads=1, workers=0, **settings):
    settings |= {"threads": threads, "workers": workers}
    scheduler.submit(name, "run", find("CartPole-v1"), settings)


@pytest.fixture
def launched(monkeypatch):
    remotes = []

    def launch(hosted, threads, trains):
        remotes.append(FakeRemote(threads))
        return remotes[-1]

    monkeypatch.setattr(scheduling, "LocalRemote", launch)
    return remotes


def test_jobs_start_only_where_there_are_cores_for_them(launched):
    scheduler = scheduling.Scheduler(Console(), None, cores=4)
    for name, threads, workers in (("a", 1, 2), ("b", 1, 0), ("c", 2, 0), ("d", 8, 0)):
        submit(scheduler, name, threads, workers)
    for expected in (["a", "b"], ["b", "c"], ["c"], ["d"]):
        scheduler._poll()
        assert list(scheduler._running) == expected
        scheduler._running[expected[0]].remote.replies.append(FINISHED)
        scheduler._poll()
    assert [remote.threads for remote in launched] == [1, 1, 2, 8]

    for name in "ef":
        submit(scheduler, name, threads=8)
    scheduler._poll()
    warm = scheduler._running["e"].remote
    warm.replies.append(Reply("done", JobResult("finished", changed_process=True)))
    scheduler._poll(), scheduler._poll()
    assert [remote.threads for remote in launched[4:]] == [8]
    assert warm is launched[3] and warm.is_closed


def test_a_process_that_died_while_idle_gets_no_job(launched):
    scheduler = scheduling.Scheduler(Console(), None, cores=1)
    submit(scheduler, "a")
    scheduler._poll()
    launched[0].replies += [FINISHED, LOST]
    scheduler._poll()
    submit(scheduler, "b")
    scheduler._poll()
    assert launched[0].is_closed and scheduler._running["b"].remote is launched[1]


def on_cluster(*attempts, stop=False):
    """Runs one job, whose attempts give these replies. Returns its result and its attempts."""
    jobs = []

    def start(job):
        jobs.append(job)
        return FakeRemote(replies=attempts[len(jobs) - 1])

    cluster = SimpleNamespace(start=start, needs_new_processes=False)
    scheduler = scheduling.Scheduler(Console(), None, 1, cluster)
    submit(scheduler, "a", force=True)
    if stop:
        scheduler.stop("a")
    ((_, result),) = scheduler.events()
    assert len(jobs) == len(attempts)
    return result, jobs


def test_a_lost_job_fails_only_after_six_losses_without_a_checkpoint(monkeypatch):
    monkeypatch.setattr(scheduling.transfer, "bring_home", lambda *_: None)
    declined = Reply("done", JobResult("declined", changed_process=True))
    shut_down = Reply("done", JobResult("stopped"))
    result, jobs = on_cluster(*[[LOST]] * 5, [declined], [CHECKPOINT, shut_down], [FINISHED])
    assert result.status == "finished" and not jobs[-1].settings["force"]
    assert on_cluster(*[[LOST]] * 6)[0].value.startswith("The node died.\nIts process was lost 6")
    assert on_cluster([LOST], stop=True)[0].status == "stopped"


def test_a_job_fails_only_if_its_last_checkpoint_cannot_be_written(monkeypatch, capsys):
    is_full = iter([True, False, True])

    def bring_home(job, files):
        if next(is_full):
            raise CanterError("The disk is full.")

    monkeypatch.setattr(scheduling.transfer, "bring_home", bring_home)
    assert on_cluster([CHECKPOINT, CHECKPOINT, FINISHED])[0].status == "finished"
    assert "a: The disk is full." in capsys.readouterr().err
    assert on_cluster([CHECKPOINT, FINISHED])[0] == JobResult("failed", "The disk is full.")


def test_runs_share_out_the_cores_where_threads_change_no_result(launched):
    plan = JobPlan(8, 0, 8, 128, [], suits_gpu=False, threads_in_jax=False)
    assert [plan.threads_among(runs, cores=16) for runs in (1, 3, 16, 40)] == [8, 5, 1, 1]
    assert plan._replace(workers=4).threads_among(40, cores=16) == 4
    assert plan._replace(threads_in_jax=True).threads_among(40, cores=16) == 8

    scheduler = scheduling.Scheduler(Console(), None, cores=4)
    for name in "abc":
        scheduler.submit(name, "run", find("CartPole-v1"), {"threads": 2, "workers": 0}, plan=plan)
    scheduler._poll()
    assert [remote.threads for remote in launched] == [1, 1]  # JAX's, of the two runs that fit.
