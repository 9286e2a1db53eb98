"""`canter check`."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from shop import Shop
from support import Counter, Crowd, run_command

import canter


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr("canter.training.check._SECONDS", 0.15)


def test_a_sound_environment_is_described():
    found = canter.check(Shop, env_option={"price": 2})
    assert found.can_train and not found.warnings and found.steps_per_second > 0
    assert found.observations == {"observation": "a number"} and "Box(-1" in found.actions["action"]
    assert (found.min_length, found.max_length, found.mean_return) == (4, 4, 8)
    assert found.info["profit"] == 8


def test_many_agents_and_masks_are_played():
    assert set(canter.check(Crowd).actions) == {"walker: action", "flyer: action"}
    taxi = canter.check("Taxi-v4")
    assert "with a mask" in taxi.actions["action"] and taxi.mean_return > -250  # None is illegal.


def test_every_problem_is_found_at_once():
    class Faulty(Counter):
        def reset(self, *, seed=None, options=None):
            super().reset()
            return np.random.default_rng().random(1, np.float32), {}

        def step(self, action):
            self.buffer += 1
            if self.buffer == 9:
                raise ZeroDivisionError("in the simulator")
            reward = np.inf if self.buffer == 5 else 0
            return (
                {2: [-5.0], 3: [np.nan]}.get(int(self.buffer[0]), [1.0]),
                reward,
                False,
                False,
                {},
            )

    found = canter.check(Faulty, algo="dqn")
    for errors, wanted in (
        (found.errors, ["dqn needs discrete", "NaN in its obs", "infinity in its", "ZeroDivision"]),
        (found.warnings, ["outside the bounds", "same seed"]),
    ):
        assert len(errors) == len(wanted) and all(map(str.__contains__, errors, wanted)), errors


def test_each_unusable_key_is_named():
    class Wordy(Counter):
        observation_space = spaces.Dict(a=spaces.Text(3), b=spaces.Text(3), c=spaces.Discrete(2))

    first, second = canter.check(Wordy).errors
    assert "--ignore-observations a" in first and "--ignore-observations b" in second


def test_a_simulator_that_opens_once_is_told_the_way_out():
    def make():
        if opened:
            raise OSError("port in use")
        opened.append(Shop())
        return opened[0]

    opened = []
    assert "--num-envs 1 --eval-every 0" in canter.check(make).errors[0]


def test_the_command_gives_json_and_a_status():
    assert run_command(["check", "CartPole-v1"]).status == 0
    outcome = run_command(["check", "CartPole-v1", "--eval-env", "Pendulum-v1", "--json"])
    data = json.loads(outcome.out)
    assert outcome.status == 1 and not data["can_train"] and "eval_env" in data["errors"][0]
    assert 15 < data["mean_return"] < 30


def test_the_held_out_environment_is_played_too():
    (error,) = canter.check(Shop, eval_env_option={"price": np.nan}).errors
    assert error.startswith("eval_env: The environment returned") and "reward" in error


@pytest.mark.slow
def test_what_would_stop_training_before_its_first_step_is_an_error():
    np.savez("wide.npz", observations=np.zeros((50, 7)), actions=np.zeros(50))
    canter.Agent(spaces.Discrete(9), spaces.Discrete(2), hidden=[4]).save("other")
    for env, given in (
        (Counter, {"demonstrations": "wide.npz"}),
        (Counter, {"init_from": "other"}),
        (Counter, {"out": "other"}),
        (Counter, {"out": "wide.npz/run"}),
        (Counter, {"hook": lambda: None}),
        ("classic/tictactoe-v3", {"opponent": "other"}),
    ):
        with pytest.raises(canter.CanterError) as refusal:
            canter.train(env, **given)
        assert str(refusal.value) in canter.check(env, **given).errors[0]
