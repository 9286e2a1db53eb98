"""Replays what another library's model did, with Canter's import of it."""

import json
from pathlib import Path

import numpy as np
import onnxruntime

import canter
from benchmarks.harness.places import TASK_FILES
from benchmarks.tasks.noise_envs import Noise


def import_baselines(folder: Path, out: Path) -> canter.Run:
    """`folder` is one that peers/save_baselines.py wrote."""
    settings = json.loads((folder / "expected.json").read_text())["settings"]
    normalizer = folder / "stats.pkl" if (folder / "stats.pkl").exists() else None
    env = f"{TASK_FILES / 'noise_envs.py'}:Noise"
    quick = {"out": out, "final_episodes": 2, "quiet": True}
    return canter.import_model(
        folder / "model.zip", env, normalizer=normalizer, **quick, **settings
    )


def baselines_errors(folder: Path, policy: canter.Policy) -> tuple[float, float | None]:
    """The largest errors of actions and of values. The second is None without a critic."""
    expected = json.loads((folder / "expected.json").read_text())
    env, actions, values = Noise(**expected["settings"]["env_option"]), [], []
    observation, _ = env.reset(seed=1)
    has_values = expected["values"] and policy._architecture.critic_kind != "none"
    for _ in expected["actions"]:
        mask = env.action_masks() if hasattr(env, "action_masks") else None
        values += [policy.value(observation, mask=mask)] if has_values else []
        actions.append(np.ravel(action := policy.act(observation, mask=mask)))
        observation, _, _, has_ended, _ = env.step(action)
        if has_ended:
            policy.reset()
            observation, _ = env.reset()
    error = np.abs(np.subtract(actions, expected["actions"])).max()
    return error, np.abs(np.subtract(values, expected["values"])).max() if values else None


def ml_agents_error(theirs: Path, ours: Path, is_sac: bool) -> float:
    """The largest difference between two models for a game, as each follows its own memory."""
    sessions = [onnxruntime.InferenceSession(file) for file in (theirs, ours)]
    ports = [{port.name: port.shape[1:] for port in own.get_inputs()} for own in sessions]
    assert ports[0] == ports[1], ports
    rng, memories, errors = np.random.default_rng(0), [{}, {}], []
    for _ in range(8):
        given = {name: rng.normal(0, 2, (32, *shape)) for name, shape in ports[0].items()}
        given |= {name: np.abs(own) % 1 for name, own in given.items() if own.ndim == 4}
        if "action_masks" in given:  # Each branch has two values or more, so one stays allowed.
            draws = given["action_masks"]
            given["action_masks"] = draws > draws.min(axis=1, keepdims=True)
        if "recurrent_in" in given:
            given["recurrent_in"] *= 0
        found = []
        for session, memory in zip(sessions, memories, strict=True):
            feed = {name: own.astype(np.float32) for name, own in (given | memory).items()}
            names = [port.name for port in session.get_outputs()]
            found.append(outputs := dict(zip(names, session.run(None, feed), strict=True)))
            memory |= {"recurrent_in": outputs["recurrent_out"]} if "recurrent_out" in names else {}
        assert found[0].keys() == found[1].keys()
        if is_sac and (name := "deterministic_continuous_actions") in found[0]:
            found[0][name] = np.tanh(found[0][name])  # mlagents-learn squashes only its samples.
        compared = found[0].keys() - {"continuous_actions", "discrete_actions"}
        errors += [np.abs(found[0][name] - found[1][name]).max() for name in compared]
    return max(errors)
