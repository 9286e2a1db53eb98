"""On real Ray clusters. Where the system allows, they run in a network that has only loopback."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import free_port, read_csv, same_weights

import canter
from canter import CanterError
from canter.config.yaml_files import read_file
from canter.envs.source import find
from canter.experiments import transfer
from canter.experiments.jobs import Job, Reporter, work
from canter.experiments.ray_jobs import task_options
from canter.remote.cluster import connected
from canter.remote.shipping import PackedSource, pickled, write_files
from canter.runs.checkpoints import checkpointed_steps, save_checkpoint
from canter.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc/net.")

# As /proc/net writes 127.0.0.1, the same within IPv6, and ::1.
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def on_ray(scenario):
    """The environment's file imports a package beside it, and both must travel."""
    Path("project/parts").mkdir(parents=True)
    shutil.move("games.py", "project/parts/__init__.py")
    Path("project/arm.py").write_text("from parts import Match as make")
    can_isolate = shutil.which("unshare") and not subprocess.run([*ISOLATED, "true"]).returncode
    command = [sys.executable, Path(__file__).with_name("on_ray.py"), scenario]
    command = [*ISOLATED, *command] if can_isolate else command
    ended = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert ended.returncode == 0, ended.stderr
    result = json.loads(Path("result.json").read_text())
    if can_isolate:
        assert set(result["listening"]) <= LOOPBACK and result["unroutable"] == 0
    return result, ended.stderr


@pytest.mark.slow
def test_local_collectors_keep_to_this_machine_and_collect_as_workers_do():
    result, _ = on_ray("local")
    assert result["listening"] and same_weights("ray", "workers")
    assert "ray" not in read_file("ray/config.yaml")


@pytest.mark.slow
def test_a_node_is_killed_in_a_sweep_and_another_in_a_run_and_all_finish():
    result, said = on_ray("two_nodes")
    assert result["steps"] == [160] * 3
    assert "goes on from its last checkpoint" in said
    # Each came home in mid-run, and none began again.
    assert all(len(rows) > 1 and len(set(rows)) == 1 for rows in result["arrivals"].values())
    assert len(list(Path("study").glob("*/checkpoints/*"))) == 2 * len(result["arrivals"]) == 6
    notes = list(Path("notes").iterdir())
    nodes = [note.name.split("-")[0] for note in notes]
    assert nodes.count("first") == 1 and nodes.count("second") == 1
    assert all("canter-code-" in note.read_text() for note in notes)
    config = read_file("study/a2c,seed=0/config.yaml")
    assert config["env"] == f"{Path('project/arm.py').resolve()}:make"
    assert canter.load("study/a2c,seed=2").act([0.0]).shape == (1,)

    assert "was lost, and is being replaced" in said
    # The episode that broke off is not joined to the replacement's first.
    assert {row["length"] for row in read_csv(Path("collected/episodes.csv"))} == {"7"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "how many"),
        ({"workers": 1, "ray": "127.0.0.1"}, "no port"),
        ({"workers": 1}, "Cannot join a Ray cluster"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(CanterError, match=message):
        canter.train("games.py:Match", **{"ray": f"127.0.0.1:{free_port()}"} | settings)


@pytest.mark.parametrize(
    ("said", "variables", "message"),
    [
        ("it has no token", {}, "has no token.*get-auth-token.* ~/.ray/auth_token"),
        ("InvalidAuthToken", {}, "refuses this machine's token.* ~/.ray/auth_token"),
        ("InvalidAuthToken", {"RAY_AUTH_TOKEN": "wrong"}, "prints in RAY_AUTH_TOKEN here"),
        ("InvalidAuthToken", {"RAY_AUTH_MODE": "disabled"}, "RAY_AUTH_MODE is disabled here"),
    ],
)
def test_a_missing_or_wrong_token_is_explained(said, variables, message, monkeypatch):
    import ray

    def refuse(*_, **__):
        raise ray.exceptions.AuthenticationError(said)

    monkeypatch.setattr(ray, "init", refuse)
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_AUTH_MODE"):
        monkeypatch.setenv(name, variables.get(name, ""))
    with pytest.raises(CanterError, match=message), connected("auto", 1):
        pass


@pytest.mark.parametrize("name", ["ray_constants.ENABLE_RAY_CLUSTER", "node.Node.start_api_server"])
def test_a_ray_that_cannot_be_kept_to_this_machine_is_not_started(name, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started."))
    monkeypatch.delattr(f"ray._private.{name}")
    with pytest.raises(CanterError, match="this version of Ray"), connected("local", 1):
        pass


def test_files_from_a_node_stay_in_their_folder():
    with pytest.raises(CanterError, match="outside"):
        write_files(Path("run"), {"../x": b""})


def test_a_job_reserves_the_gpu_that_it_would_use_and_sees_no_other():
    def options(nodes, suits_gpu, **settings):
        job = Job("a", "run", None, {"threads": 8, "workers": 0, **settings}, b"", None, suits_gpu)
        own = task_options(job, nodes)
        return own["num_cpus"], own["num_gpus"], own["runtime_env"]["env_vars"].get("JAX_PLATFORMS")

    plain, with_gpu = {"CPU": 16}, {"CPU": 4, "GPU": 1}
    assert options([plain, with_gpu], True) == (4, 1, None)
    assert options([plain, with_gpu], False) == options([plain], True) == (8, 0, "cpu")
    with pytest.raises(CanterError, match="no node"):
        options([plain], True, device="gpu")


@pytest.mark.parametrize(
    ("settings", "suits_gpu"),
    [({}, False), ({"device": "gpu"}, True), ({"hidden": (2048, 2048)}, True)],
)
def test_a_plan_says_whether_a_run_would_take_a_gpu(settings, suits_gpu):
    job = Job("a", "plan", PackedSource.of(find("CartPole-v1")), settings, pickled(None))
    assert work(job, Reporter(print)).value.suits_gpu == suits_gpu


def test_a_kill_while_a_folder_comes_home_leaves_a_run_that_resumes(monkeypatch, trained_run):
    """Here a finished run has been carried on, so its old result must be the first thing to go."""
    for place in ("node", "home"):
        shutil.copytree(trained_run.run_dir, place)
    node, sent, written = RunFolder.open("node"), [], []
    sender = transfer.Sender(node.path, sent.append)
    sender.send_if_saved()
    for steps in (10**9, 10**9 + 1):
        save_checkpoint(node, steps, {})
    sender.send_if_saved()
    sender.send_if_saved()

    def replacing(path, replacing=transfer.replacing):
        assert RunFolder.open("home").record["result"] is None
        written.append(path.parent.name)
        return replacing(path)

    monkeypatch.setattr(transfer, "replacing", replacing)
    (files,) = sent
    source = PackedSource.of(find("CartPole-v1"))
    transfer.bring_home(Job("a", "run", source, {}, b"", Path("home").absolute()), files)
    assert written[-3:] == ["checkpoints", "default", "default"]
    home = RunFolder.open("home")
    assert home.record["result"] and checkpointed_steps(home) == 10**9 + 1
