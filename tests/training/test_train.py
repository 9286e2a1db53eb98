from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import Counter, OneStep, read_csv, run_python, same_weights, weights_of

import canter
from canter import CanterError
from canter.config.yaml_files import read_file
from canter.runs.folder import RunFolder
from canter.training.presets import all_presets

pytestmark = pytest.mark.usefixtures("no_plots")

TINY = {"preset": False, "hidden": [8], "num_envs": 2, "rollout_steps": 16, "final_episodes": 1}


def train(env, **settings):
    return canter.train(env, **TINY | {"steps": 320} | settings)


def test_a_preset_learns_its_task(trained_run):
    assert canter.evaluate(trained_run.policy, "CartPole-v1", episodes=5).mean_return >= 475


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
@pytest.mark.parametrize("algorithm", [{"algo": "ppo"}, {"algo": "td3", "warmup_steps": 64}])
def test_weights_depend_on_the_seed_and_not_on_how_often_the_run_is_watched(backend, algorithm):
    settings = {"env_backend": backend, "noise_color": 1, "max_episode_steps": 20, **algorithm}
    train("Pendulum-v1", out="a", eval_every=0, log_every=1000, **settings)
    train("Pendulum-v1", out="b", eval_every=50, log_every=1, **settings)
    train("Pendulum-v1", out="c", eval_every=0, seed=1, **settings)
    assert same_weights("a", "b") and not same_weights("a", "c")


def test_config_yaml_repeats_the_run(capsys):
    train("Pendulum-v1", out="first", objective="penalty", env_option={"g": 5.0}, seed=3)
    saved = read_file("first/config.yaml")
    assert "out" not in saved and saved["threads"] == 1 and saved["eval_every"] == 32
    canter.train(config="first/config.yaml", out="second")
    assert same_weights("first", "second") and read_file("second/config.yaml") == saved
    assert "Warning" not in capsys.readouterr().err


def test_precedence_is_defaults_preset_file_keywords():
    preset = all_presets()["CartPole-v1"]["ppo"]
    Path("mine.yaml").write_text("learning-rate: 0.125\ngae_lambda: 0.5\nsteps: 1\n")
    for use_preset, gamma in ((True, preset["gamma"]), (False, 0.99)):
        run = canter.train("CartPole-v1", config="mine.yaml", gae_lambda=0.25, preset=use_preset)
        saved = read_file(run.run_dir / "config.yaml")
        assert (saved["gamma"], saved["learning_rate"], saved["gae_lambda"]) == (gamma, 0.125, 0.25)
    assert preset["gamma"] != 0.99
    assert sorted(path.name for path in Path("runs").iterdir()) == [
        "CartPole-v1-ppo-1",
        "CartPole-v1-ppo-2",
    ]


@pytest.mark.parametrize(
    ("settings", "backend", "notice"),
    [
        ({}, "compiled", "JAX twin"),
        ({"env_option": {"render_mode": "rgb_array"}}, "gymnasium", "cannot take the option"),
    ],
)
def test_the_twin_is_used_where_it_can_be_and_says_so(settings, backend, notice, capsys):
    run = train("Pendulum-v1", **settings)
    assert read_file(run.run_dir / "config.yaml")["env_backend"] == backend
    assert notice in capsys.readouterr().err


def test_the_final_score_comes_from_gymnasium(monkeypatch):
    from gymnasium.envs.classic_control import PendulumEnv

    monkeypatch.setattr(PendulumEnv, "step", lambda *_: (np.zeros(3), 7.0, True, False, {}))
    run = train("Pendulum-v1")
    assert run.mean_return == 7
    assert float(read_csv(run.run_dir / "metrics.csv")[-1]["eval_return"]) < 0


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_stopping_by_episodes(backend):
    settings = {"max_episode_steps": 20, "env_backend": backend, "log_every": 10_000}
    run = canter.train("Pendulum-v1", episodes=10, **TINY, **settings)
    assert len(read_csv(run.run_dir / "episodes.csv")) == 10 and run.steps == 224
    rate = float(read_csv(run.run_dir / "metrics.csv")[-1]["learning_rate"])
    assert rate == pytest.approx(1e-3 * (1 - 8 / 10)), "the schedule follows the episodes"


@pytest.mark.parametrize(
    ("eval_every", "target", "steps"), [(64, 3, 64), (64, 3.5, 640), (0, 3, 320)]
)
def test_stopping_at_a_target(eval_every, target, steps):
    assert train(Counter, steps=640, eval_every=eval_every, target_return=target).steps == steps


@pytest.mark.parametrize(("target", "kept"), [(3, None), (3.5, 3.5)])
def test_a_new_total_lifts_a_target_only_if_it_was_reached(target, kept):
    run = train(Counter, steps=128, eval_every=64, target_return=target)
    assert canter.resume(run.run_dir, steps=320, env=Counter, quiet=True).steps == 320
    assert RunFolder.open(run.run_dir).read_config().get("target_return") == kept


class Seasons(Counter):
    """Pays by the clock of the training copies: most at step 64 of the run."""

    steps = 0
    seeds = ()

    def reset(self, *, seed=None, options=None):
        Seasons.seeds += () if seed is None else (seed,)
        self.evaluating = seed is not None and len(Seasons.seeds) > 3
        return super().reset(seed=seed)

    def step(self, action):
        Seasons.steps += not self.evaluating
        observation, _, *rest = super().step(action)
        return observation, -abs(Seasons.steps - 64), *rest


def test_the_best_evaluation_is_kept_and_each_use_has_its_own_seeds():
    constant = {"learning_rate_schedule": "constant", "eval_every": 32, "eval_episodes": 2}
    train(Seasons, out="long", steps=128, **constant)
    # The very first reset only finds out what the environment is like.
    training, periodic, final = Seasons.seeds[1:3], Seasons.seeds[3:-1], Seasons.seeds[-1:]
    assert periodic == periodic[:2] * 4 and len({*training, *periodic, *final}) == 5
    Seasons.steps, Seasons.seeds = 0, ()
    train(Seasons, out="short", steps=64, **constant)
    np.testing.assert_equal(weights_of("long", "best"), weights_of("short", "last"))
    assert not same_weights("long", "short")


def test_a_success_rate_is_reported_where_the_environment_gives_one():
    class Sometimes(Counter):
        episodes = 0

        def step(self, action):
            *result, _ = super().step(action)
            self.episodes += result[3]
            return *result, {"is_success": self.episodes % 4 == 0}

    run = train(Sometimes, steps=96, final_episodes=8, eval_episodes=4)
    last = read_csv(run.run_dir / "metrics.csv")[-1]
    assert (
        run.success_rate == float(last["success_rate"]) == float(last["eval_success_rate"]) == 0.25
    )
    assert train(Counter).success_rate is None


def test_float64_spaces_compile_once(caplog):
    box = spaces.Box(-0.3, 0.1, (5,), np.float64)
    with jax.log_compiles():
        train(lambda: OneStep(box, box, lambda *_: 0.0))
    assert sum("Compiling" in record.getMessage() for record in caplog.records) == 1


def test_a_normalizer_goes_with_its_policy_into_a_process_without_jax():
    box = spaces.Box(999.0, 1001.0, (1,))

    def make():
        return OneStep(box, spaces.Box(-1.0, 1.0, (1,)), lambda seen, act: (seen - 1000) @ act)

    run = train(make, out="run", steps=3200, learning_rate=0.01)
    policy, before = run.policy, weights_of("run", "best")
    canter.evaluate(policy, make)
    np.testing.assert_equal(policy._weights, before)
    script = (
        "import sys, canter; policy = canter.load('run'); policy.reset();"
        "print(*(policy.act([x])[0] for x in (999.2, 1000.8)), 'jax' in sys.modules)"
    )
    low, high, imported_jax = run_python("-c", script).stdout.split()
    assert np.float32(low) == policy.act([999.2])[0] < -0.5 < 0.5 < float(high)
    assert imported_jax == "False"


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"algo": "td3"}, "Use sac, ppo"),
        ("CartPole-v1", {"batch_size": 33}, "a rollout has only 32"),
        ("CartPole-v1", {"shared_trunk": True, "critic_epochs": 1}, "shared_trunk"),
        ("Pendulum-v1", {"algo": "td3", "buffer_size": 31}, "cannot hold one rollout"),
        ("FrozenLake-v1", {"env_backend": "compiled"}, "has no JAX twin"),
        (None, {}, "Name an environment"),
        (lambda: OneStep(spaces.Text(3), spaces.Discrete(2), None), {}, "Wrap the environment"),
    ],
)
def test_a_run_that_cannot_start_leaves_nothing_behind(env, settings, message):
    with pytest.raises(CanterError, match=message):
        train(env, **settings)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "settings", [{"kl_target": 0.1}, {"initial_std": 2}, {"eval_every": 0, "eval_episodes": 3}]
)
def test_a_setting_without_effect_gets_a_warning(settings, capsys):
    train("FrozenLake-v1", quiet=True, **settings)
    assert capsys.readouterr().err.startswith(f"Warning: {list(settings)[-1]} has no effect")


def test_by_default_evaluation_is_a_small_part_of_the_run():
    class Long(Counter):  # Nothing tells Canter beforehand that its episodes are this long.
        steps = 0

        def step(self, action):
            Long.steps += 1
            return super().step(action)

    run = train(lambda: Long(length=90), steps=32_000)
    evaluations = sum(bool(row["eval_return"]) for row in read_csv(run.run_dir / "metrics.csv"))
    assert evaluations == 4 and Long.steps == 32_000 + (4 * 10 + 1) * 90


def test_a_run_that_ends_within_its_warm_up_says_so(capsys):
    train(Counter, algo="td3", episodes=5)
    assert "Nothing was learned" in capsys.readouterr().err
