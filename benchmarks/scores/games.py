"""Self-play against exact yardsticks, and POCA beside PPO.

Usage: python -m benchmarks.scores.games TRIAL ...
"""

from functools import partial
from typing import Any

import numpy as np
from pettingzoo.classic.connect_four import connect_four as connect_four_game

import canter
from benchmarks.harness.trials import main, summary, train
from benchmarks.tasks import game_envs as envs

GAMES, OPENING_MOVES = 1000, 2
SPREAD = "mpe2.simple_spread_v4:parallel_env"
SPREAD_SETTINGS = {"rollout_steps": 300, "batch_size": 300, "gamma": 0.9}  # PPO's, in learning.py.


def tic_tac_toe(seed: int, **settings: Any) -> str:
    run = train("pettingzoo.classic.tictactoe_v3:env", seed, self_play=True, **settings)
    first, second = envs.ways_to_beat(run.policy.act)
    return f"it can lose {first} games going first, and {second} going second. {summary(run)}"


def wins_against(policy: canter.Policy, opponent: Any, rng: np.random.Generator) -> float:
    """In a loop of PettingZoo's own, over both seats, after random opening moves."""
    env, wins = connect_four_game.env(), 0
    for game in range(GAMES):
        env.reset()
        for move, agent in enumerate(env.agent_iter()):
            observation, reward, has_ended, _, _ = env.last()
            is_own = agent == env.possible_agents[game % 2]
            wins += is_own and reward > 0
            if has_ended:
                env.step(None)
            elif move < OPENING_MOVES or not (is_own or opponent):
                env.step(rng.choice(np.flatnonzero(observation["action_mask"])))
            else:
                env.step(policy.act(observation) if is_own else opponent(observation, rng))
    return wins / GAMES


def connect_four(seed: int, **settings: Any) -> str:
    settings = {"steps": 2_500_000} | settings
    run = train("pettingzoo.classic.connect_four_v3:env", seed, self_play=True, **settings)
    rng = np.random.default_rng(seed)
    random, search = (wins_against(run.policy, own, rng) for own in (None, envs.search_two_moves))
    return (
        f"it wins {random:.1%} against random play and {search:.1%} against search. {summary(run)}"
    )


def kuhn(seed: int, **settings: Any) -> str:
    run = train(envs.KuhnPoker, seed, self_play=True, **settings)
    found = envs.exploitability(lambda observation: run.policy.probabilities(observation)[1])
    return f"exploitability {found:.3f}. {summary(run)}"


def beside_ppo(env: Any, steps: int, seed: int, **settings: Any) -> str:
    runs = (
        train(env, seed, algo=algo, steps=steps, final_episodes=200, **settings)
        for algo in ("poca", "ppo")
    )
    return "POCA {}; PPO {}".format(*map(summary, runs))


TRIALS = {
    "tic-tac-toe": tic_tac_toe,
    "connect-four": connect_four,
    "kuhn": kuhn,
    "sacrifice": partial(beside_ppo, envs.Sacrifice, 50_000),
    "spread": partial(beside_ppo, SPREAD, 300_000, **SPREAD_SETTINGS),
    "spread-defaults": partial(beside_ppo, SPREAD, 300_000),
}

if __name__ == "__main__":
    main(TRIALS, __doc__)
