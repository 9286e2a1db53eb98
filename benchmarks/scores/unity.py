"""Canter beside mlagents-learn, on the stand-in player in examples/unity.

Usage: python -m benchmarks.scores.unity CONFIGS speed
       python -m benchmarks.scores.unity CONFIGS scores [WORD ...]
       python -m benchmarks.scores.unity CONFIGS groups GAME

CONFIGS is the `config` folder of the ML-Agents repository. Words pick rows, such as Basic or sac.
mlagents-learn is installed with micromamba, since it needs Python 3.10.12 at most.
Keep the machine idle for `speed`, and for `groups`, which trains POCA with both trainers.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnxruntime

import canter
from benchmarks.harness.places import PEER_ENVIRONMENTS, UNITY_EXAMPLES
from benchmarks.harness.processes import KERNEL_FLAGS, child_environment
from benchmarks.harness.trials import SEEDS
from canter.evaluation.api import evaluate
from canter.policy.player import Player
from canter.policy.spaces import Leaves

STOCK = PEER_ENVIRONMENTS / "stock"
ROUNDS = 3
TIMED_STEPS = 12_000, 96_000  # From the first report, which leaves out start-up.
# The last reward in a report is the group's, if there is one.
REPORT = re.compile(r"step:? ([\d,]+)[.,].*mean (?:group )?reward:? (-?\d+\.\d+)", re.IGNORECASE)


class Report(NamedTuple):
    steps: int
    mean_reward: float
    seconds: float  # Since the command started.


class Row(NamedTuple):
    trainer: str
    game: str
    algorithm: str
    target: float


ROWS = (
    Row("canter", "3DBall", "ppo", 95),
    Row("mlagents-learn", "3DBall", "ppo", 95),
    Row("canter", "3DBall", "sac", 95),
    Row("canter", "3DBall", "td3", 95),
    Row("canter", "3DBall", "a2c", 95),
    Row("canter", "Basic", "ppo", 0.9),
    Row("canter", "Basic", "sac", 0.9),
    Row("canter", "GridWorld", "ppo", 0.8),
    Row("canter", "Hallway", "ppo", 0.8),
    Row("canter", "Hallway", "sac", 0.8),
)
GROUP_STEPS = 120_000


def stock_command() -> list[str]:
    command = STOCK / "bin" / "mlagents-learn"
    if not command.exists():
        if shutil.which("micromamba") is None:
            raise SystemExit("Installing mlagents-learn needs micromamba on the PATH.")
        packages = ["python=3.10.12", "pip", "setuptools<80", "pytorch-cpu<=2.8", "numpy=1.23.5"]
        create = ["micromamba", "create", "-y", "-q", "-p", STOCK, "-c", "conda-forge"]
        subprocess.run([*create, *packages], check=True)
        pip = [STOCK / "bin" / "python", "-m", "pip", "install", "-q"]
        subprocess.run([*pip, "mlagents==1.1.0"], check=True)
    (server,) = STOCK.glob("lib/python3.10/site-packages/mlagents_envs/rpc_communicator.py")
    # As shipped, it listens on every interface.
    server.write_text(server.read_text().replace('"[::]:"', '"127.0.0.1:"'))
    return [str(command)]


def train(
    row: Row, configs: Path, seed: int, results: str, is_done: Callable[[Report], bool], *more: str
) -> list[Report]:
    """Stops the trainer as Ctrl-C would, at the first report that `is_done` accepts."""
    config = configs / row.algorithm / f"{row.game}.yaml"
    if row.algorithm in ("td3", "a2c"):
        config = UNITY_EXAMPLES / "config" / f"{row.game}_{row.algorithm}.yaml"
    is_own = row.trainer == "canter"
    command = [sys.executable, "-m", "canter", "unity"] if is_own else stock_command()
    command += [
        str(config),
        "--env",
        str(UNITY_EXAMPLES / "builds" / row.game),
        "--seed",
        str(seed),
    ]
    command += ["--results-dir", results, "--run-id", "run", *more]
    command += KERNEL_FLAGS if is_own else []
    reports, started = [], time.perf_counter()
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=child_environment(),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        lines = []
        for line in process.stdout:
            lines.append(line)
            if found := REPORT.search(line):
                steps, seconds = int(found[1].replace(",", "")), time.perf_counter() - started
                reports.append(Report(steps, float(found[2]), seconds))
                if is_done(reports[-1]):
                    process.send_signal(signal.SIGINT)
                    process.communicate()
                    return reports
    if process.returncode:
        raise SystemExit("".join(lines[-20:]))
    return reports


def speed(configs: Path) -> None:
    for copies in ("1", "4"):
        rates: dict[str, list[float]] = {row.trainer: [] for row in ROWS[:2]}
        for seed in range(ROUNDS if copies == "1" else 1):
            for row in ROWS[:2]:
                with tempfile.TemporaryDirectory() as results:
                    first, *_, last = train(
                        row,
                        configs,
                        seed,
                        results,
                        lambda report: report.steps >= TIMED_STEPS[1],
                        *("--num-envs", copies, "--no-graphics"),
                    )
                rates[row.trainer].append(
                    (last.steps - first.steps) / (last.seconds - first.seconds)
                )
        for trainer, own in rates.items():
            spread = f"{min(own):,.0f} to {max(own):,.0f}"
            print(f"W7, --num-envs {copies}, {trainer}: {median(own):,.0f} ({spread}) a second")
        ours, theirs = map(median, rates.values())
        print(f"Ratio: {ours / theirs:.1f}x", flush=True)


def groups(configs: Path, game: str) -> None:
    for seed in SEEDS:
        for trainer in ("canter", "mlagents-learn"):
            with tempfile.TemporaryDirectory() as results:
                row = Row(trainer, game, "poca", 1)
                reports = train(row, configs, seed, results, lambda at: at.steps >= GROUP_STEPS)
            first, last = reports[0], reports[-1]
            rate = (last.steps - first.steps) / (last.seconds - first.seconds)
            rewards = ", ".join(f"{own.mean_reward} by step {own.steps:,}" for own in reports)
            print(f"{trainer}, seed {seed}: {rewards}, at {rate:,.0f} a second", flush=True)


def scores(configs: Path, *words: str) -> None:
    for row in ROWS:
        for seed in SEEDS if set(words) <= set(map(str, row)) else ():
            with tempfile.TemporaryDirectory() as results:

                def is_done(report: Report, target: float = row.target) -> bool:
                    return report.mean_reward >= target

                reports = train(row, configs, seed, results, is_done)
                first, last = reports[0], reports[-1]
                rate = (last.steps - first.steps) / max(last.seconds - first.seconds, 1e-9)
                played = compare_model(Path(results, "run"), row) if row.trainer == "canter" else ""
            print(
                f"{row.trainer}, {row.game}, {row.algorithm}, seed {seed}: "
                f"{'reached' if is_done(last) else 'MISSED'} {row.target} with {last.mean_reward} "
                f"at step {last.steps:,}, after {last.seconds:.0f} s, at {rate:,.0f} a second. "
                f"{played}",
                flush=True,
            )


def compare_model(run: Path, row: Row) -> str:
    """Both play the same game, from the same seed, with their deterministic actions."""
    game, episodes = (
        canter.UnityEnv(UNITY_EXAMPLES / "builds" / row.game),
        12 if row.target > 1 else 100,
    )
    policy = canter.load(run, "last")
    own = evaluate(policy, game, episodes=episodes, deterministic=True).mean_return
    model = onnxruntime.InferenceSession(run / f"{row.game}.onnx")
    names = [port.name for port in model.get_outputs() if port.name.startswith("deterministic")]

    architecture, size = policy._architecture, policy._architecture.recurrent_size

    class ModelPlayer(Player):
        def act(self, agents: np.ndarray, observation: Leaves, *_: object) -> tuple[None, Leaves]:
            values = [leaf / 255 if leaf.dtype == np.uint8 else leaf for leaf in observation]
            values += [self.memory.recurrent_states(agents, size)[:, None]] if size else []
            ports = zip(model.get_inputs(), values, strict=True)
            inputs = {port.name: each.astype(np.float32) for port, each in ports}
            actions = model.run(names + ["recurrent_out"] * (size > 0), inputs)
            if size:
                self.memory.keep_recurrent_states(agents, actions.pop()[:, 0])
            if architecture.actions.continuous_size:  # Canter scales a sample again.
                actions[0] /= architecture.action_scale
            return None, architecture.actions.write(np.hstack(actions, dtype=np.float32))

    with mock.patch("canter.evaluation.play.Player", ModelPlayer):
        exported = evaluate(policy, game, episodes=episodes).mean_return
    return f"Then the policy scores {own:.3f}, and its model {exported:.3f}."


if __name__ == "__main__":
    commands = {"speed": speed, "scores": scores, "groups": groups}
    if len(sys.argv) < 3 or sys.argv[2] not in commands:
        raise SystemExit(__doc__)
    # The stand-in runs on whichever python3 comes first, and both trainers get the same one.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    commands[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
