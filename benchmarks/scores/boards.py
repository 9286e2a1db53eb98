"""Search, levels, and the games of Pgx and OpenSpiel.

The trials of Connect Four share one run for each seed, which takes up to an hour of one core.
`mistakes` needs `pip install bitbully`, and Pascal Pons' test sets in the folder CONNECT_FOUR_SETS.
"""

import os
import time
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyspiel
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms.exploitability import exploitability
from pettingzoo.classic.connect_four import connect_four as connect_four_game
from pettingzoo.classic.tictactoe import tictactoe

import canter
from benchmarks.harness.places import RESULTS
from benchmarks.harness.processes import KERNELS
from benchmarks.harness.trials import main, summary, train
from benchmarks.scores.games import wins_against
from benchmarks.tasks import game_envs as envs
from canter.envs.compiled.batch import CompiledBatch

SETS = ("L1_R1", "L2_R1", "L3_R1", "L1_R2", "L2_R2", "L1_R3")
POSITIONS, GAMES = (int(os.environ.get(*own)) for own in (("POSITIONS", 1000), ("GAMES", 100)))


def at(env: Any, moves: Any) -> Any:
    env.reset()
    for move in moves:
        env.step(move)
    return env


def barely_trained(env: Any, seed: int) -> canter.Search:
    given = {"self_play": True, "steps": 1, "eval_every": 0, "final_episodes": 2}
    return canter.Search(train(env, seed, **given).policy, 1000, seed=seed)


def small_games(seed: int) -> str:
    """In every position that the player to move can win."""
    search, env, lost, won = barely_trained(tictactoe.env, seed), tictactoe.env(), 0, 0
    for moves in envs.tic_tac_toe_positions():
        if envs.tic_tac_toe_value(moves) == 1:
            won += 1
            lost += envs.tic_tac_toe_value((*moves, search.act(at(env, moves)))) != -1
    text = f"tic-tac-toe throws away {lost} of {won} wins"
    search, nim, lost, won = barely_trained(envs.Nim, seed), envs.Nim(), 0, 0
    for heaps in product(*(range(size + 1) for size in nim.first_heaps)):
        if np.bitwise_xor.reduce(heaps):
            at(nim, ()).heaps = list(heaps)
            nim.step(search.act(nim))
            won, lost = won + 1, lost + bool(np.bitwise_xor.reduce(nim.heaps))
    return f"{text}, and Nim {lost} of {won}"


def connect_four(seed: int) -> Path:
    if not (out := RESULTS / f"connect-four-{seed}").exists():
        given = {"self_play": True, "steps": 100_000_000, "threads": 1, "quiet": True}
        canter.train("pgx:connect_four", seed=seed, out=out, **given, **KERNELS)
    return out


def without_search(seed: int) -> str:
    policy, rng = canter.load(connect_four(seed)), np.random.default_rng(seed)
    return f"it wins {wins_against(policy, envs.search_two_moves, rng):.1%} against depth 2"


def stepping(seed: int) -> str:
    """Times a rollout's steps and resets alone, with random moves, beside a whole run."""
    game = CompiledBatch(canter.make_game("pgx:connect_four").jax_environment, None)

    def move(carry: Any, key: Any) -> Any:
        keys = jax.random.split(key, 256)
        copies, result = game.step(carry, (jax.random.randint(key, (256,), 0, 7),), keys)
        pick = jax.vmap(partial(jax.tree.map, jax.numpy.where), in_axes=0)
        ended = jax.tree.map(lambda _: result.terminated, copies)
        return pick(ended, game.start(keys)[0], copies), result

    keys = jax.random.split(jax.random.PRNGKey(seed), 256)
    rollout, first = jax.jit(partial(jax.lax.scan, move)), game.start(keys)[0]
    jax.block_until_ready(rollout(first, keys))
    started = time.process_time()
    jax.block_until_ready(rollout(first, keys))
    each, given = (time.process_time() - started) / 256**2, {"eval_every": 0, "final_episodes": 2}
    run = train("pgx:connect_four", seed, self_play=True, steps=1_000_000, **given)
    return f"stepping takes {each * run.steps_per_second:.1%} of training's time"


def mistakes(seed: int) -> str:
    """The share of moves that throw away a win or a draw, in PettingZoo's own game."""
    import bitbully

    search = canter.Search(canter.load(connect_four(seed)), 600, seed=seed)
    solver, env, found, times = bitbully.BitBully(), connect_four_game.env(), [], []
    for name in SETS:
        lines = Path(os.environ["CONNECT_FOUR_SETS"], f"Test_{name}").read_text().splitlines()
        wrong = []
        for line in lines[:POSITIONS]:
            moves, started = [int(own) - 1 for own in line.split()[0]], time.process_time()
            move = search.act(at(env, moves))
            times.append(time.process_time() - started)
            scores = solver.score_all_moves(bitbully.Board(moves))
            wrong.append(np.sign(scores[move]) < np.sign(max(scores.values())))
        found.append(f"{name} {np.mean(wrong):.1%}")
    return f"{', '.join(found)}; a move takes {np.mean(times):.2f} s, and at most {max(times):.2f}"


def points(env: Any, first: Any, second: Any, seed: int) -> str:
    """For the first player, from both seats, after two random moves."""
    results, rng = [], np.random.default_rng(seed)
    for game in range(GAMES):
        at(env, moves := rng.integers(7, size=2).tolist())
        while not any(env.terminations.values()):
            moves.append((first, second)[(len(moves) + game) % 2](env, moves))
            env.step(moves[-1])
        results.append(env.rewards[f"player_{game % 2}"])
    return f"wins {np.mean(np.equal(results, 1)):.0%}, draws {np.mean(np.equal(results, 0)):.0%}"


def searching(seed: int, level: int = 5) -> Any:
    search = canter.Search(canter.load(connect_four(seed)), 600, level=level, seed=seed + level)
    return lambda env, moves: search.act(env)


def against_mcts(seed: int) -> str:
    game, evaluator = pyspiel.load_game("connect_four"), pyspiel.RandomRolloutEvaluator(1, seed)
    bot = pyspiel.MCTSBot(game, evaluator, 2.0, 1000, 1000, True, seed, False)

    def theirs(env: Any, moves: list[int]) -> int:
        state = game.new_initial_state()
        for move in moves:
            state.apply_action(move)
        return bot.step(state)

    return points(connect_four_game.env(), searching(seed), theirs, seed)


def levels(seed: int) -> str:
    env = connect_four_game.env()
    return "; ".join(
        f"{high} against {low} {points(env, searching(seed, high), searching(seed, low), seed)}"
        for low, high in pairwise(range(1, 6))
    )


def hex_game(seed: int, **settings: Any) -> str:
    run = train("pgx:hex", seed, self_play=True, steps=300_000, **settings)
    return f"it wins {run.win_rate:.1%} against random play. {summary(run)}"


def poker(name: str, seed: int) -> str:
    run, game = train(f"open_spiel:{name}", seed, self_play=True), pyspiel.load_game(name)
    table = spiel_policy.TabularPolicy(game)
    for row, (state, mask) in enumerate(zip(table.states, table.legal_actions_mask, strict=True)):
        seen = {"observation": state.information_state_tensor(), "action_mask": mask}
        table.action_probability_array[row] = run.policy.probabilities(seen)
    return f"exploitability {exploitability(game, table):.3f}. {summary(run)}"


TRIALS = {
    "small-games": small_games,
    "connect-four": without_search,
    "stepping": stepping,
    "mistakes": mistakes,
    "mcts": against_mcts,
    "levels": levels,
    "hex": hex_game,
    "hex-ppo": partial(hex_game, algo="ppo"),
    "kuhn": partial(poker, "kuhn_poker"),
    "leduc": partial(poker, "leduc_poker"),
}

if __name__ == "__main__":
    main(TRIALS, __doc__)
