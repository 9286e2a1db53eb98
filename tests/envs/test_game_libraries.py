"""Pgx's and OpenSpiel's games give the returns of a plain loop over the library itself."""

import copy
import pickle
from collections import Counter

import jax
import numpy as np
import pyspiel
import pytest
from turn_games import JaxNim, started, untrained

import canter


def played(env, seed):
    """PettingZoo's own loop, at random. Returns the moves, and what `last` gave each player."""
    rng, moves, returns = np.random.default_rng(seed), [], dict.fromkeys(env.possible_agents, 0.0)
    env.reset(seed=seed)
    for agent in env.agent_iter():
        seen, reward, terminated, truncated, _ = env.last()
        returns[agent] += reward
        if terminated or truncated:
            env.step(None)
        else:
            assert env.observation_space(agent).contains(seen)
            moves.append((agent, seen, int(rng.choice(np.flatnonzero(seen["action_mask"])))))
            env.step(moves[-1][2])
    return moves, list(returns.values())


@pytest.mark.parametrize("name", ["connect_four", "kuhn_poker"])
def test_pgx_gives_its_own_turns_views_and_returns(name):
    import pgx  # That starts JAX, which must first be given its one thread.

    game, env = pgx.make(name), canter.make_game(f"pgx:{name}")
    step = jax.jit(game.step)
    for seed in range(6):
        state, total = started(env, seed=seed).game_state, 0
        moves, returns = played(env, seed)
        for agent, seen, move in moves:
            assert agent == f"player_{state.current_player}" and not state.terminated
            assert np.array_equal(seen["observation"], state.observation)
            assert np.array_equal(seen["action_mask"], state.legal_action_mask)
            total += (state := step(state, move)).rewards
        assert state.terminated and returns == total.tolist()


@pytest.mark.parametrize(
    "name", ["leduc_poker", "pig(winscore=10)", "goofspiel(num_cards=4)", "2048", "matrix_rps"]
)
def test_open_spiel_gives_its_own_returns_across_chance_nodes(name):
    env = canter.make_game(f"open_spiel:{name}")
    for seed in range(5):
        returns = played(env, seed)[1]
        state = env.game_state.get_game().new_initial_state()
        for action in env.game_state.history():
            state.apply_action(action)
        assert state.is_terminal() and returns == pytest.approx(state.returns())


def test_open_spiel_deals_by_the_games_odds_and_shows_information_states():
    env = canter.make_game("open_spiel:kuhn_poker")
    deals = Counter(tuple(started(env, seed=seed).game_state.history()) for seed in range(600))
    assert len(deals) == 6 and 70 < min(deals.values()) <= max(deals.values()) < 130
    wanted = env.game_state.information_state_tensor(0)
    assert env.observe("player_0")["observation"].tolist() == wanted


def test_a_seed_decides_a_game_that_draws_its_own_chance():
    env = canter.make_game("open_spiel:negotiation")
    deals = [str(started(env, seed=seed).game_state) for seed in (1, 2, 1)]
    assert deals[0] == deals[2] != deals[1]


def test_a_game_of_open_spiel_takes_options_or_comes_ready_made():
    for env in (
        canter.make_game("open_spiel:kuhn_poker", players=3),
        canter.make_game(pyspiel.load_game("kuhn_poker(players=3)")),
    ):
        assert len(env.possible_agents) == 3


@pytest.mark.parametrize("name", ["pgx:tic_tac_toe", "open_spiel:tic_tac_toe"])
def test_a_search_blocks_and_an_illegal_move_is_refused(name):
    env = started(canter.make_game(name), 0, 4, 1)
    before = env.np_random.bit_generator.state
    assert canter.Search(untrained(env), 500, seed=0).act(env) == 2
    assert env.np_random.bit_generator.state == before
    with pytest.raises(canter.CanterError, match="no legal move"):
        env.step(4)


@pytest.mark.parametrize("name", ["pgx:tic_tac_toe", "open_spiel:tic_tac_toe"])
def test_a_game_is_pickled_or_copied_in_its_position(name):
    env = started(canter.make_game(name), 0, 4, 1, 3)
    for game in (pickle.loads(pickle.dumps(env)), copy.deepcopy(env), env):
        mover = game.agent_selection
        game.step(2)
        assert game.terminations[mover] and game.rewards[mover] == 1


def test_a_state_of_open_spiel_is_searched_as_it_is():
    state = pyspiel.load_game("tic_tac_toe").new_initial_state().child(0).child(4).child(1)
    search = canter.Search(untrained(canter.make_game("open_spiel:tic_tac_toe")), 500, seed=0)
    assert (
        search.act(state) == 2 and search.act(state.child(8)) == 2 and state.history() == [0, 4, 1]
    )


@pytest.mark.parametrize(
    "name", ["pgx:kuhn_poker", "open_spiel:kuhn_poker", "open_spiel:python_hangman"]
)
def test_a_secret_is_not_searched(name):
    env = started(canter.make_game(name))
    with pytest.raises(canter.CanterError, match="would cheat"):
        canter.Search(untrained(env)).act(env)


def test_only_a_game_that_uses_its_key_draws_a_random_number():
    class Dicey(JaxNim):
        def step(self, state, action, key):
            return super().step(state, action * jax.random.bernoulli(key), key)

    for kind, draws in ((JaxNim, False), (Dicey, True)):
        before = (env := started(canter.make_game(kind))).np_random.bit_generator.state
        env.step(0)
        assert (env.np_random.bit_generator.state != before) == draws


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("pgx:conect_four", {}, "Did you mean connect_four"),
        ("pgx:hex", {"side": 5}, "It has size"),
        ("pgx:hex", {"size": 7}, "Pgx cannot play hex"),
        ("open_spiel:kuhn", {}, "no game called kuhn"),
        ("open_spiel:kuhn_poker", {"cards": 5}, "It has players"),
        ("open_spiel:mfg_garnet", {}, "mean-field"),
        ("CartPole-v1", {}, "turn-based"),
    ],
)
def test_a_mistake_is_named(name, options, words):
    with pytest.raises(canter.CanterError, match=words):
        canter.make_game(name, **options)
