"""Sets and pointers, from an environment to a trained policy."""

import importlib.util
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from support import run_command

import canter

pytestmark = pytest.mark.usefixtures("no_plots", "quick_compiling")
TASKS = Path(__file__).parents[2] / "benchmarks" / "tasks" / "set_envs.py"
QUICK = {"hidden": [16], "eval_every": 0, "final_episodes": 200, "quiet": True, "seed": 0}


class Largest(gymnasium.Env):
    """Pays 1 for pointing at the largest of some numbers, which come in units of a thousand."""

    def __init__(self, rows=4, form="table"):
        self.rows, self.form, self.action_space = rows, form, spaces.Discrete(rows)
        number = spaces.Box(1e3, 2e3, (1,))
        self.observation_space = (
            spaces.Sequence(number) if form == "sequence" else spaces.Box(0, 2e3, (rows, 1))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(2, self.rows + 1)
        self.numbers = self.np_random.uniform(1e3, 2e3, (count, 1)).astype(np.float32)
        return self.observe(), {}

    def observe(self):
        if self.form == "sequence":
            return tuple(self.numbers)
        return np.pad(self.numbers, ((0, self.rows - len(self.numbers)), (0, 0)))

    def step(self, action):
        return self.observe(), float(self.numbers[action, 0] == self.numbers.max()), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "ppo", "form": "sequence", "rollout_steps": 32, "epochs": 2, "workers": 1},
        {"algo": "dqn", "warmup_steps": 200, "batch_size": 32},
        {"algo": "sac", "warmup_steps": 200, "batch_size": 32, "updates_per_step": 0.25},
    ],
    ids=lambda settings: settings["algo"],
)
def test_a_pointer_learns_a_rule_that_holds_for_larger_sets(settings):
    settings = dict(settings)
    form = settings.pop("form", "table")
    settings |= {} if form == "sequence" else {"entities": True}
    run = canter.train(
        Largest, env_option={"form": form}, steps=2_000, random_play=True, **QUICK | settings
    )
    larger = {"form": form, "rows": 80 if form == "sequence" else 9}
    score = canter.evaluate(run.policy, Largest, env_option=larger, episodes=50, deterministic=True)
    assert run.mean_return > 0.9 and score.mean_return > 0.5  # Chance gets 0.36, and under 0.25.
    assert run.random_play.mean_return == pytest.approx(0.36, abs=0.1)  # It avoids padding too.
    statistics = run.policy._weights["set0.mean"], run.policy._weights["set0.scale"]
    assert [own[-1] for own in statistics] == pytest.approx([1500, 1 / 289], rel=0.1)


class Steering(Largest):
    """As many ways to steer as it has rows, by chance."""

    def step(self, action):
        return self.observe(), float(action == self.rows - 1), True, False, {}


class Waiting(Largest):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(5)

    def step(self, action):
        return super().step(action) if action < 4 else (self.observe(), 0.0, True, False, {})


@pytest.mark.parametrize(("env", "points"), [(Largest, True), (Waiting, True), (Steering, False)])
def test_random_play_shows_whether_an_action_points(env, points, monkeypatch):
    monkeypatch.setattr("canter.training.check._SECONDS", 0.01)
    found = canter.check(env, entities=True)
    assert ("points at one" in found.observations["observation"]) == points
    assert found.can_train


class Deadlines(Largest):
    def __init__(self, form):
        super().__init__(form=form)
        number = spaces.Box(0, np.inf, (1,) if form == "sequence" else (4, 1), np.float64)
        self.observation_space = spaces.Sequence(number) if form == "sequence" else number

    def reset(self, **options):
        super().reset(**options)
        self.numbers = 1.7e9 + self.numbers.astype(float) / 20
        return self.observe(), {}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["table", "sequence"])
def test_timestamps_in_a_set_keep_their_digits_and_its_room_can_grow(form):
    given = {"entities": True} if form == "table" else {"max_entities": 4}
    settings = {"env_option": {"form": form}, "rollout_steps": 32, "epochs": 2} | given
    run = canter.train(Deadlines, steps=2_000, **settings | QUICK)
    assert run.mean_return > 0.85
    for file in ("due.h", "due.onnx") if form == "table" else ():
        canter.export(run.policy, file)  # It compares the export's actions with the policy's.
    more = {"max_entities": 8} if form == "sequence" else {}
    assert canter.resume(run.run_dir, env=Deadlines, steps=2_500, **more).mean_return > 0.85


@pytest.mark.slow
def test_a_graphs_edges_are_learned_from_in_a_vector_environment():
    from canter.envs.source import find

    make = find(f"{TASKS}:Neighbours", {"nodes": 4}).make
    envs = gymnasium.vector.SyncVectorEnv([make] * 8)
    run = canter.train(envs, steps=4_000, rollout_steps=32, max_entities=4, **QUICK)
    assert run.mean_return > 0.85  # Any node gets about 0.55.


def test_demonstrations_that_point_at_padding_are_refused():
    seen = np.array([[[1500], [1200], [0], [0]]] * 20, np.float32)
    np.savez("shown.npz", observations=seen, actions=np.full(20, 2))
    with pytest.raises(canter.CanterError, match="row of padding"):
        canter.imitate(Largest, "shown.npz", entities=True, quiet=True)


class Duel(ParallelEnv):
    possible_agents = ("player_0", "player_1")

    def __init__(self):
        self.games = {name: Largest() for name in self.possible_agents}

    def observation_space(self, agent):
        return self.games[agent].observation_space

    def action_space(self, agent):
        return self.games[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.games)
        return {name: game.reset(seed=seed)[0] for name, game in self.games.items()}, {}

    def step(self, actions):
        results, self.agents = {name: self.games[name].step(actions[name]) for name in actions}, []
        return tuple({name: own[part] for name, own in results.items()} for part in range(5))


@pytest.mark.slow
def test_a_groups_critic_and_a_memory_work_with_a_pointer():
    settings = {"memory": "gru", "memory_size": 4, "sequence_length": 2, "rollout_steps": 32}
    run = canter.train(Duel, algo="poca", entities=True, steps=2_000, epochs=2, **QUICK | settings)
    assert run.mean_return > 0.85


@pytest.mark.slow
def test_a_sequence_is_recorded_cloned_and_given_to_a_rule_as_it_was():
    env, options = f"{TASKS}:Queue", {"jobs": 4, "form": "sequence"}
    given = {"env_option": options, "pointer": "observation", "max_entities": 4}
    first = canter.train(env, steps=64, num_envs=1, rollout_steps=64, **given | QUICK)
    recording = {"episodes": 30, "record": "shown.npz", "baseline": f"{TASKS}:smith"}
    score = canter.evaluate(first.policy, env, env_option=options, **recording)
    assert score.baseline.mean_return >= score.mean_return
    clone = canter.imitate(env, "shown.npz", hidden=[16], quiet=True, **given)
    again = canter.evaluate(clone.policy, env, env_option=options, episodes=30)
    assert again.mean_return == pytest.approx(score.mean_return, rel=0.05)


def test_a_sequence_that_outgrows_its_room_is_refused_and_never_cut():
    with pytest.raises(canter.CanterError, match="Give a higher --max-entities"):
        canter.train(f"{TASKS}:Queue", env_option={"jobs": 65, "form": "stacked"}, **QUICK)


@pytest.mark.slow
def test_an_agent_reads_a_graph():
    graph = spaces.Graph(spaces.Box(0, 1, (2,)), None, seed=0)
    settings = {"rollout_steps": 8, "batch_size": 8, "hidden": [4], "max_entities": 8}
    agent = canter.Agent(graph, spaces.Discrete(8), pointer="nodes", **settings)
    for count in [3, 8, 1] * 6:
        seen = graph.sample(num_nodes=count)
        assert agent.act(seen) < count
        agent.observe(1.0, seen, True, False)
    agent.save("saved")
    assert canter.load("saved").act(graph.sample(num_nodes=1)) == 0


def test_check_suggests_the_flag_for_rows_that_look_alike_and_says_what_is_a_pointer():
    assert "--entities learns" in run_command(["check", f"{TASKS}:Queue"]).out
    said = run_command(["check", f"{TASKS}:Queue", "--entities"]).out
    assert "the action points at one of them" in said and "interchangeable" not in said


needs_jumanji = pytest.mark.skipif(not importlib.util.find_spec("jumanji"), reason="No Jumanji.")


@needs_jumanji
@pytest.mark.slow
def test_jumanji_trains_compiled_and_its_policy_tours_more_cities():
    options = {"num_cities": 6}
    run = canter.train(
        "jumanji:TSP-v1", env_option=options, steps=4_000, rollout_steps=32, num_envs=8, **QUICK
    )
    assert run.mean_return > -2.7  # A random tour is 6 × 0.5214 long.
    done = run_command(["eval", str(run.run_dir), "--env-option", "num_cities=15", "--json"])
    assert -7 < json.loads(done.out)["mean_return"] < -3  # The best is 3.4, and chance 7.8.


@needs_jumanji
@pytest.mark.slow
def test_jumanjis_sets_are_known_however_it_is_made_and_a_mask_always_allows_something(monkeypatch):
    from canter.envs.compiled import jumanji

    monkeypatch.setattr("canter.training.check._SECONDS", 0.2)
    found = canter.check(lambda: jumanji.factory_for("Knapsack-v1")(num_items=3, total_budget=0.2))
    assert found.can_train and "points at one" in found.observations["observation['items']"]


@needs_jumanji
@pytest.mark.slow
@pytest.mark.parametrize(
    ("id", "options", "is_cut"),
    [
        ("Knapsack-v1", {"num_items": 9}, False),
        ("SlidingTilePuzzle-v0", {"time_limit": 5}, True),
        ("Minesweeper-v0", {}, False),
    ],
)
def test_jumanji_pays_as_in_a_plain_loop_and_its_time_limit_is_a_cut(id, options, is_cut):
    import jax

    from canter.envs.compiled import jumanji

    theirs, key = jumanji.factory_for(id)(**options), jax.random.PRNGKey(0)
    ours, (state, step) = jumanji.adapted(theirs, None), theirs.reset(key)
    (own, seen), has_ended = ours.reset(key), False
    while not has_ended:
        allowed = np.argwhere(step.observation.action_mask)[-1]
        state, step = jax.jit(theirs.step)(state, allowed.squeeze())
        own, seen, reward, terminated, truncated = jax.jit(ours._transition)(
            own, np.flatnonzero(seen["action_mask"])[-1], key
        )
        has_ended = terminated | truncated
        assert (reward, has_ended) == (step.reward, step.last())
    assert (truncated, terminated) == (is_cut, not is_cut)
