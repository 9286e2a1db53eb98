"""The adapter against the stand-in player, which exits if any reply breaks the protocol."""

import socket
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import free_port, wait_until
from unity_support import BUILDS, Listener, is_running, reported

from canter import CanterError
from canter.collect.episodes import EpisodeTracker
from canter.envs.unity import connection as game_module
from canter.envs.unity.environment import UnityEnvironment
from canter.envs.unity.messages import Message
from canter.envs.unity.process import GameProcess, find_executable
from canter.envs.unity.server import Server
from canter.envs.unity.settings import EngineSettings, EnvSettings
from canter.envs.unity.side_channels import Sampler
from canter.policy.arrays import concatenate

SHORT_WAIT = 15 if sys.platform == "win32" else 3  # A game must still have time to start.


@contextmanager
def opened(game, words="", engine=None, parameters=None, **settings):
    """Whatever happens inside, no player is left."""
    path, words = game and str(BUILDS / game), ["--report", "report.jsonl", *words.split()]
    env, console = EnvSettings(path, words, **settings), Listener()
    environment = UnityEnvironment(env, engine or EngineSettings(), parameters or {}, console)
    environment.console = console
    try:
        with closing(environment):
            yield environment
    finally:
        assert not game or not any(is_running(start["pid"]) for start in reported("start"))


def answer(name, seen):
    """The best actions in Traps, and some action in the other games."""
    if name in ("Echo", "Late"):
        return ((seen[0].argmax(axis=1, keepdims=True) + (name == "Late")) % 4,)
    if name == "Squad":
        return seen[3], np.stack([seen[2].argmax(1), seen[1].sum(axis=1).argmax(1)], axis=1)
    if name == "Camera":
        color, grey, stack, layers = (leaf > 0.4 * leaf.max() for leaf in seen[:4])
        thirds = color[:, :, [0, -1]].all(axis=(1, 3))
        wholes = color[:, [0, 2]].all(axis=(2, 3))
        choices = [np.hstack([thirds, wholes]), grey[:, 0, [0, -1], 0], stack[..., 0, 0]]
        return (np.stack([each.argmax(1) for each in [*choices, layers[:, [3, 7], 0, 0]]], 1),)
    count = len(seen[0])
    return (np.zeros((count, 2), np.float32) if name == "3DBall" else seen[-1].argmax(1)[:, None],)


def play(environment, steps, latest=None):
    latest, outcomes = latest or environment.reset([5, 6]), defaultdict(list)
    for _ in range(steps):
        asking = {name: step.requests for name, step in latest.items() if step.requests}
        latest = environment.step({n: answer(n, own.observation) for n, own in asking.items()})
        for name, step in latest.items():
            outcomes[name] += [step.outcomes] * (step.outcomes is not None)
    return {name: concatenate(parts) for name, parts in outcomes.items() if parts}, latest


def episodes_in(outcomes):
    ended = outcomes.terminated | outcomes.truncated
    return EpisodeTracker().add(outcomes.agents, outcomes.reward, ended)


@pytest.mark.slow
@pytest.mark.parametrize("package", ["2.3.0", "3.0.0", "4.1.0"])
def test_an_oracle_gets_the_best_returns_through_every_trap(package):
    with opened("Traps", f"--package-version {package} --late-after 40", num_envs=2) as environment:
        own_returns, statistics = defaultdict(list), set()
        environment.on_returns = lambda name, returns: own_returns[name].extend(
            r.own for r in returns
        )
        environment.on_statistic = lambda game, statistic: statistics.add((game, *statistic))
        first = environment.reset([5, 6])
        assert "Late" not in environment.behaviors
        played, _ = play(environment, 150, first)
    best = {"Echo": (5, 5), "Late": (5, 5), "Squad": (15, 20), "Camera": (20, 20)}
    for name, (own, with_group) in best.items():
        outcomes, episodes = played[name], episodes_in(played[name])
        assert set(episodes.returns) == {with_group} and set(episodes.lengths) == {5}
        assert set(own_returns[name]) == {own}
        # The last sensor is 1 only in a terminal entry, and 0 only after a reset.
        progress = outcomes.next_observation[-2][:, 0]
        np.testing.assert_array_equal(progress == 1, outcomes.terminated ^ outcomes.truncated)
        assert progress.min() > 0 and outcomes.next_observation[-1][progress == 1].all()
        theirs = [each for each in reported("episode") if each["behavior"] == name]
        cuts = sum(each["interrupted"] for each in theirs)
        assert 0 < cuts - 2 <= outcomes.truncated.sum() <= cuts < len(theirs) / 2
    assert {(1, "Traps/Sum", 1, "sum"), (0, "Traps/MostRecent", 7, "latest")} <= statistics
    assert len(environment.console.warned) == 1 and "side channel" in environment.console.warned[0]
    assert sorted(each["seed"] for each in reported("handshake")) == [5, 6]
    assert [each["status"] for each in reported("quit")] == [0, 0]


def test_settings_and_parameters_arrive_and_a_reset_breaks_episodes_cleanly():
    parameters = {"mass": Sampler("uniform", (1, 2), 9), "scale": Sampler("gaussian", (1, 0), 3)}
    engine = EngineSettings(time_scale=7, no_graphics=True)
    with opened("3DBall", engine=engine, parameters=parameters, num_areas=2) as environment:
        before, latest = play(environment, 2)
        environment.set_parameters({"gravity": Sampler("constant", (3,))}, reset=True)
        after, _ = play(environment, 4, latest)
    assert len(set(before["3DBall"].agents)) == 24
    assert not set(before["3DBall"].agents) & set(after["3DBall"].agents)
    assert len(reported("reset")) == 2
    assert reported("start")[0]["argv"][-8:-5] == ["-nographics", "-batchmode", "--mlagents-port"]
    assert {each["setting"]: each["value"] for each in reported("engine")}["time_scale"] == 7
    mass, scale, gravity = reported("parameter")
    assert (mass["seed"], mass["arguments"], scale["kind"]) == (9, [1, 2], "gaussian")
    assert (gravity["name"], gravity["value"]) == ("gravity", 3)


@pytest.mark.parametrize(
    ("game", "fault"), [("3DBall", "old-protocol"), ("Basic", "old-protocol"), ("3DBall", "large")]
)
def test_old_games_and_large_requests_just_work(game, fault):
    with opened(game, f"--fault {fault} --fault-after 2") as environment:
        assert len(play(environment, 10)[0][game].agents) >= 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("exit", r"(?s)exited with status 1 before its first step.*scene failed to load"),
        ("never-connect", "never connected to port"),
        ("silent", "connected, but no agent asked.*Decision Requester"),
        ("version", "speaks version '2.0.0'.*Canter speaks 1.5.0"),
        ("nan-observation", r"NaN or infinity in observation 0.*agent \d+ of '3DBall'"),
        ("nan-reward", "NaN or infinity in its reward"),
        ("malformed", "not an ML-Agents message"),
        ("wrong-shape", r"has the shape \[8\], but an agent sent 7"),
        ("large", "sent 6 MiB in one step, and Canter accepts 1"),
        ("hang", r"(?s)hung: it sent nothing.*--max-lifetime-restarts is 0"),
        ("crash", r"(?s)exited with status 139.*--max-lifetime-restarts is 0"),
    ],
)
def test_each_fault_has_its_own_message(fault, message, monkeypatch):
    monkeypatch.setattr(game_module, "MOST_REQUEST_BYTES", 2**20)
    seconds = SHORT_WAIT if fault in ("never-connect", "silent", "hang") else 60
    settings = {"timeout_wait": seconds, "max_lifetime_restarts": 0}
    with (
        pytest.raises(CanterError, match=message),
        opened("3DBall", f"--fault {fault} --fault-after 2", **settings) as environment,
    ):
        play(environment, 10)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["crash", "quit"])
def test_a_lost_build_is_restarted_and_its_broken_episodes_are_dropped(fault):
    with opened("Traps", f"--fault {fault} --fault-once once") as environment:
        played, _ = play(environment, 60)
    assert set(episodes_in(played["Echo"]).lengths) == {5}
    assert "being restarted" in environment.console.warned[0]
    assert len({each["seed"] for each in reported("handshake")}) == 2


@pytest.mark.slow
def test_restarts_have_a_limit():
    with (
        pytest.raises(CanterError, match="--restarts-rate-limit-n is 1 in 60 s"),
        opened("3DBall", "--fault crash --fault-after 2") as environment,
    ):
        play(environment, 10)
    assert len(reported("start")) == 2


@pytest.mark.slow
def test_the_editor_may_pause_crash_and_be_played_again(monkeypatch):
    monkeypatch.setattr(game_module, "_SECONDS_OF_A_PAUSE", 0.3)
    port = free_port()

    def press_play():
        for fault in ("crash", "pause", "quit"):
            words = f"--editor --editor-port {port} --wait-for-trainer --fault {fault}".split()
            words += [
                "--fault-after",
                "5",
                "--pause-seconds",
                str(SHORT_WAIT + 1),
                "--report",
                "report.jsonl",
            ]
            editor = subprocess.Popen([sys.executable, BUILDS / "3DBall", *words])
            if fault == "pause":
                wait_until(lambda: len(reported("episode")) > 5)
                editor.kill()
            editor.wait()

    user = threading.Thread(target=press_play, daemon=True)
    user.start()
    with (
        pytest.raises(CanterError, match="The Editor left Play mode"),
        opened(None, editor_port=port, timeout_wait=SHORT_WAIT) as environment,
    ):
        play(environment, 10**6)
    user.join()
    said = " ".join(environment.console.said)
    assert "Press Play" in said and "seems paused" in said and said.count("started again") == 2


def test_a_game_that_comes_back_with_another_package_is_refused():
    game = game_module.Game(0, EnvSettings(), EngineSettings(), Path(), Listener())
    game.package_version = "2.0.1"
    versions = {"communication_version": "1.5.0", "package_version": "3.0.0"}
    with pytest.raises(CanterError, match=r"3\.0\.0, in place of 2\.0\.1"):
        game.greet(0, Message(output={"initialization": versions}))


@pytest.mark.parametrize("no_graphics", [False, True])
def test_blank_cameras_get_a_warning(no_graphics):
    with opened("GridWorld", engine=EngineSettings(no_graphics=no_graphics)) as environment:
        play(environment, 30)
    assert ["are blank" in text for text in environment.console.warned] == [True] * no_graphics


def test_a_busy_port_is_named():
    with closing(Server(None)) as rival:
        with (
            pytest.raises(CanterError, match=f"Port {rival.port} is busy"),
            opened("Basic", base_port=rival.port) as environment,
        ):
            environment.reset([0])
        # The server has only the loopback address, so another local address is still free.
        if sys.platform == "linux":
            socket.create_server(("127.0.0.2", rival.port)).close()


def test_what_a_game_has_started_ends_with_it():
    Path("game").write_text(
        "#!/usr/bin/env python3\nimport pathlib, subprocess, sys\n"
        "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(100)'])\n"
        "pathlib.Path(f'{child.pid}.pid').touch()\nchild.wait()\n"
    )
    Path("game").chmod(0o755)
    player = GameProcess(find_executable("game"), 0, False, Path("log"), [])
    try:
        wait_until(lambda: any(Path().glob("*.pid")))
        child = int(next(Path().glob("*.pid")).stem)
        assert is_running(child)
    finally:
        player.stop(0)
    wait_until(lambda: not is_running(child), seconds=20)


@pytest.mark.slow
def test_no_game_outlives_a_killed_trainer():
    arguments = ["--fault", "hang", "--fault-after", "0", "--report", "report.jsonl"]
    script = (
        "import canter, sys; from canter.envs.opening import Recipe;"
        "from canter.envs.source import find;"
        "Recipe(find(canter.UnityEnv(sys.argv[1], env_args=sys.argv[2:]))).open([0]).reset([0])"
    )
    with subprocess.Popen([sys.executable, "-c", script, BUILDS / "Basic", *arguments]) as trainer:
        try:
            wait_until(lambda: reported("fault"))
        finally:
            trainer.kill()
    wait_until(lambda: not is_running(reported("start")[0]["pid"]), seconds=20)


@pytest.mark.parametrize(
    ("platform", "given", "file", "decoy"),
    [
        ("linux", "Game", "Game.x86_64", "Game"),
        ("linux", "Game.exe", "Game.x86", "Other"),
        ("linux", "Game v1.2", "Game v1.2", "Game v1"),
        ("darwin", "Game", "Game.app/Contents/MacOS/Game", "Game.app/Contents/MacOS/A"),
        ("darwin", "Game.app", "Game.app/Contents/MacOS/Product", "Other"),
        ("win32", "Game", "Game.exe", "Game/Game.exe"),
        ("win32", "Game", "Game/Your.exe", "Game/UnityCrashHandler64.exe"),
    ],
)
def test_executables_are_found_on_each_system(platform, given, file, decoy):
    with pytest.raises(CanterError, match="There is no game at"):
        find_executable(given, platform)
    for path in map(Path, (file, decoy)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o644)
    if sys.platform != "win32":
        with pytest.raises(CanterError, match=r"not executable.*chmod"):
            find_executable(given, platform)
    Path(file).chmod(0o755)
    assert find_executable(given, platform) == Path(file).absolute()
