"""Each agent's return is what a plain PettingZoo loop adds up, or the game is refused."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo import AECEnv, ParallelEnv
from support import UNIT, random_policy, read_csv, train_tiny

import canter
from canter.envs.opponents import survey
from canter.envs.source import find

NAMES = ["a", "b", "c", "d"]
POLICY = random_policy(UNIT, spaces.Discrete(2))
SEEN = np.zeros(1, np.float32)


@pytest.fixture(autouse=True)
def short_survey(monkeypatch):
    """Each game of a script is the same, so the search for partners learns nothing from more."""
    monkeypatch.setattr(survey, "_MOST_GAMES", survey._FEWEST_GAMES)


class Scripted:
    """Who plays, joins, leaves and is paid follows from `script`, whatever the actions."""

    possible_agents = NAMES

    def __init__(self, script=0):
        self.script, self.metadata = script, {}

    def observation_space(self, agent):
        return UNIT

    def action_space(self, agent):
        return spaces.Discrete(2)

    def begin(self):
        self.rng, self.time = np.random.default_rng(self.script), 0
        count = self.rng.integers(1, 5)
        self.agents, self.waiting = NAMES[:count], NAMES[count:]

    def happen(self, alive):
        """Who is in the game after this step, what each is paid, and whose episodes end."""
        self.time += 1
        if self.waiting and self.rng.random() < 0.3:
            alive = [*alive, self.waiting.pop()]
        rewards = {name: float(self.rng.integers(-3, 4)) for name in alive}
        return alive, rewards, {name: self.time >= 8 or self.rng.random() < 0.15 for name in alive}


class Turns(Scripted, AECEnv):
    def observe(self, agent):
        return SEEN

    def reset(self, seed=None, options=None):
        self.begin()
        self.rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in "abc"
        )
        self._cumulative_rewards = {name: float(self.rng.integers(-1, 2)) for name in self.agents}
        self.infos = {name: {} for name in self.agents}
        self.agent_selection, self._skip_agent_selection = self.agents[-1], None

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.agents, self.rewards, self.terminations = self.happen(self.agents)
        for name in self.agents:
            self.truncations[name], self.infos[name] = False, {}
            self._cumulative_rewards.setdefault(name, 0.0)
        self.keep_rewards(mover)
        playing = [name for name in self.agents if not self.terminations[name]] or self.agents
        self.agent_selection = playing[self.rng.integers(len(playing))]  # Turns skip and repeat.
        return self._deads_step_first()

    def keep_rewards(self, mover):
        self._cumulative_rewards[mover] = 0
        self._accumulate_rewards()


class Together(Scripted, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin()
        return dict.fromkeys(self.agents, SEEN), {}

    def step(self, actions):
        alive, rewards, ended = self.happen(self.agents)
        self.agents = [name for name in alive if not ended[name]]
        return dict.fromkeys(alive, SEEN), rewards, ended, dict.fromkeys(alive, False), {}


def added_up(env):
    totals = {}
    env.reset()
    if isinstance(env, AECEnv):
        for name in env.agent_iter():
            _, reward, terminated, *_ = env.last()
            totals[name] = totals.get(name, 0.0) + reward
            env.step(None if terminated else 0)
    while env.agents:
        for name, reward in env.step(dict.fromkeys(env.agents, 0))[1].items():
            totals[name] = totals.get(name, 0.0) + reward
    return totals


@pytest.mark.slow
@pytest.mark.parametrize("game", [Turns, Together])
@given(script=st.integers(0, 10**6))
def test_each_agent_s_return_is_what_a_plain_loop_adds_up(game, script):
    totals = added_up(game(script))
    returns = canter.evaluate(POLICY, lambda: game(script), episodes=2).returns
    assert sorted(returns) == sorted([*totals.values()] * 2)
    # Against an opponent, the policy takes each seat once.
    against = canter.evaluate(POLICY, lambda: game(script), episodes=4, opponent="random")
    assert sorted(against.returns) == sorted(totals.values())


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("workers", [0, 2])
def test_training_logs_those_returns_too(workers):
    script = next(
        own for own in range(99) if 0 in canter.evaluate(POLICY, Turns(own), episodes=1).lengths
    )
    run = train_tiny(lambda: Turns(script), workers=workers, eval_every=0)
    rows = read_csv(run.run_dir / "episodes.csv")
    assert {float(row["return"]) for row in rows} == set(added_up(Turns(script)).values())
    assert "0" in {row["length"] for row in rows}


class NeverClears(Turns):
    def keep_rewards(self, mover):
        self._accumulate_rewards()


class NeverAddsUp(Turns):
    def keep_rewards(self, mover):
        self._cumulative_rewards[mover] = 0


class PaysTheAbsent(Together):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(NAMES, 1.0) | rewards, *rest


class ListsOnlyTheMover(Together):
    def step(self, actions):
        self.agents = ["b" if "a" in actions else "a"]
        return dict.fromkeys(NAMES, SEEN), {}, {}, {}, {}


@pytest.mark.parametrize(
    ("game", "rule"),
    [
        (NeverClears, "those must agree"),
        (NeverAddsUp, "those must agree"),
        (PaysTheAbsent, "only those in `agents` are paid"),
        (ListsOnlyTheMover, "each of them acts at every step"),
    ],
)
def test_a_game_whose_rewards_are_ambiguous_is_told_the_rule_that_it_breaks(game, rule):
    with pytest.raises(canter.CanterError, match=rule):
        canter.evaluate(POLICY, game, episodes=1)
    assert rule in "".join(canter.check(game).errors)


@pytest.mark.parametrize("form", ["no argument", "by name", "dict"])
@pytest.mark.parametrize("base", [Turns, Together])
def test_a_game_s_mask_method_is_obeyed(base, form):
    def mask_of(name):
        return [1, 0] if name in "ac" or (base, form) == (Together, "no argument") else [0, 1]

    class Masked(base):
        def step(self, action):
            moves = action if base is Together else {self.agent_selection: action}
            played.extend(mask_of(name)[move] for name, move in moves.items() if move is not None)
            return super().step(action)

    played, Masked.action_masks = (
        [],
        {
            "no argument": lambda env: mask_of(getattr(env, "agent_selection", "a")),
            "by name": lambda env, agent: mask_of(agent),
            "dict": lambda env: {name: mask_of(name) for name in env.agents},
        }[form],
    )
    canter.evaluate(POLICY, Masked, episodes=5, deterministic=False, opponent="random")
    assert len(played) > 20 and all(played)


def test_success_before_an_agent_s_last_step_counts():
    class Touching(Together):
        def step(self, actions):
            *result, _ = super().step(actions)
            return *result, {name: {"is_success": self.time == 1} for name in result[0]}

    assert canter.evaluate(POLICY, Touching, episodes=1).success_rate == 1


def test_the_ids_of_pettingzoo_s_registry_name_its_games():
    for name in ("classic/tictactoe-v3", "classic/tictactoe_v3", "classic/tictactoe"):
        source = pickle.loads(pickle.dumps(find(name)))
        assert source.reference == "classic/tictactoe-v3" and isinstance(source.make(), AECEnv)
    assert isinstance(find("classic/rps-v2", {"max_cycles": 3}).make(), ParallelEnv)
    with pytest.raises(canter.CanterError, match=r"Did you mean classic/tictactoe-v3\?"):
        find("classic/tictacto-v3")
