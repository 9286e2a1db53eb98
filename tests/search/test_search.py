"""A search finds known answers from a policy that knows nothing, and never moves the game."""

import copy
import random
import subprocess
import sys
import threading
from collections import OrderedDict
from itertools import product

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.rps import rps
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils import BaseWrapper
from turn_games import Game, Nim, Tree, started, tic_tac_toe_value, untrained

import canter
from canter.search.luck import Luck
from canter.search.sandbox import Sandbox

WIN, DRAW, LOSS = [1, -1], [0, 0], [-1, 1]
MODULE_RNG = np.random.default_rng(0)


def best_move(env, *moves, simulations=300, seed=0):
    search = canter.Search(untrained(env, seed), simulations, seed=seed)
    return search.act(started(env, *moves, seed=seed))


def test_it_wins_every_won_position_of_nim():
    search, env = canter.Search(untrained(Nim()), 1000, seed=0), Nim()
    for heaps in product((1, 3), (2, 4), (0, 3, 5)):
        if heaps[0] ^ heaps[1] ^ heaps[2]:
            started(env).heaps = list(heaps)
            env.step(search.act(env))
            assert env.heaps[0] ^ env.heaps[1] ^ env.heaps[2] == 0, heaps


def test_it_gives_nothing_away_in_pettingzoos_tic_tac_toe():
    env, rng = tictactoe.env(), np.random.default_rng(0)
    search = canter.Search(untrained(env), 1000, seed=0)
    for count in (2, 2, 2, 3, 3, 3, 4, 4):
        moves = rng.permutation(9)[:count].tolist()
        own, other = frozenset(moves[count % 2 :: 2]), frozenset(moves[1 - count % 2 :: 2])
        move = search.act(started(env, *moves))
        assert -tic_tac_toe_value(other, own | {move}) == tic_tac_toe_value(own, other), moves


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("root", "players", "wanted"),
    [
        ((0, [(1, [WIN, LOSS]), (0, [LOSS, WIN])]), 2, 1),  # A second move in a row.
        ((0, [(1, [[9, 0, 0], [0, 1, 0]]), (2, [[3, 0, 2], [0, 9, 1]])]), 3, 1),  # Each for itself.
        ((0, [[2, 2], (1, [[0, 0], [5, 5]])]), 2, 1),  # Partners.
        ((0, [[2, -2], (1, [{"pays": [3, -3], "then": (0, [DRAW, DRAW])}, [4, -4]])]), 2, 1),
        ((0, [WIN, (0, [LOSS, (0, [LOSS, [3, -3]])])]), 2, 1),  # More than a plain win.
        ((0, [("dice", [WIN, LOSS, LOSS]), DRAW]), 2, 1),
        ((0, [DRAW, ("dice", [WIN, WIN, WIN, LOSS])]), 2, 1),
        ((0, [(0, [(0, [WIN, WIN]), LOSS]), WIN]), 2, 1),  # The quicker win.
    ],
)
def test_it_follows_the_rules_of_turns_and_rewards(root, players, wanted, seed):
    assert best_move(Tree(root, players), seed=seed) == wanted


class FromRandom(Tree):
    def draw(self, count):
        return random.randrange(count)


class FromNumpy(Tree):
    def draw(self, count):
        return np.random.randint(count)


class FromTheModule(Tree):
    def draw(self, count):
        return int(MODULE_RNG.integers(count))


class ClonesItsGenerator(Tree):
    def clone(self):
        return copy.deepcopy(self)


class SharesItsGenerator(Tree):
    def clone(self):
        return copy.deepcopy(self, {id(self.rng): self.rng})


class Cup:
    __slots__ = ("rng",)


class Dice(Cup):
    __slots__ = ("sides",)


class FromAnInheritedSlot(Tree):
    def deal(self):
        super().deal()
        self.dice = Dice()
        self.dice.rng = np.random.default_rng(self.rng.integers(99))

    def draw(self, count):
        return int(self.dice.rng.integers(count))


@pytest.mark.parametrize(
    "kind",
    [
        *(Tree, FromRandom, FromNumpy, FromTheModule, FromAnInheritedSlot),
        *(ClonesItsGenerator, SharesItsGenerator),
    ],
)
def test_it_neither_foresees_chance_nor_draws_from_the_games_generator(kind):
    env = kind((0, [("dice", [WIN, LOSS, LOSS]), DRAW]))  # A prophet would gamble in a third.
    search = canter.Search(untrained(env), seed=0)

    def generators():
        own = env.rng.bit_generator.state, MODULE_RNG.bit_generator.state
        return repr((own, random.getstate(), np.random.get_state()))

    for seed in range(12):
        before = started(env, seed=seed) and generators()
        assert search.act(env) == 1 and generators() == before and env.path == []


def test_it_copies_a_game_that_deepcopy_would_reset_and_leaves_it_alone():
    env = started(connect_four.env(), 0, 1, 0, 1, 0)
    board = list(env.unwrapped.board)
    assert not any(copy.deepcopy(env.unwrapped).board)
    assert canter.Search(untrained(env), 100).act(env) == 0  # It blocks.
    assert env.unwrapped.board == board and env.agent_selection == "player_1"


def test_it_obeys_a_mask_in_any_kind_of_mapping():
    class Ordered(Nim):
        def observe(self, agent):
            return OrderedDict(super().observe(agent))

    assert best_move(Ordered((1, 2, 5))) == 11


def test_an_observation_outlasts_a_game_that_reuses_its_array():
    class Reusing(Nim):
        def observe(self, agent):
            self.shown = getattr(self, "shown", np.zeros(3, np.float32))
            self.shown[:] = self.heaps
            return super().observe(agent) | {"observation": self.shown}

    env, luck = started(Reusing()), Luck()
    with luck.lent_to(env):
        sandbox = Sandbox(env, luck, False)
        sandbox.play(sandbox.start, 0)
    assert sandbox.start.observation["observation"].tolist() == [3, 4, 5]


def test_it_keeps_a_wrapper_that_changes_the_rules():
    class Mirrored(BaseWrapper):
        def step(self, action):
            super().step(1 - action)

    assert best_move(Mirrored(Tree((0, [LOSS, WIN])))) == 0


class Locked(Nim):
    def deal(self):
        self.heaps, self.lock = list(self.first), threading.Lock()


class LockedWithClone(Locked):
    def clone(self):
        return copy.deepcopy(self, {id(self.lock): self.lock})


class Shallow(Nim):
    def clone(self):
        return copy.copy(self)


class Resetting(Nim):
    def clone(self):
        return started(Resetting(self.first))


class Forgetful(Nim):
    """The third move loses, and its clone has lost count."""

    count = 0

    def clone(self):
        vars(twin := copy.deepcopy(self)).pop("count", None)
        return twin

    def move(self, player, action):
        self.count += 1
        return (None, DRAW) if self.count == 3 else super().move(player, action)


class WithClosure(Nim):
    def deal(self):
        self.heaps = list(self.first)
        self.move = lambda *given: Nim.move(self, *given)


HEAPS = []


class InAGlobal(Nim):
    heaps = property(lambda self: HEAPS)

    def deal(self):
        HEAPS[:] = self.first


def test_a_clone_serves_where_nothing_else_can_copy():
    assert best_move(LockedWithClone((1, 2, 5))) == 11


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Locked, "clone"),
        (Shallow, "also changes its original"),
        (InAGlobal, "also changes its original"),
        (Resetting, "same position"),
        (Forgetful, "does not play as its original"),
        (WithClosure, "refers to the real game"),
    ],
)
def test_a_bad_copy_is_refused_and_the_game_is_unharmed(kind, words):
    env = kind()
    with pytest.raises(canter.CanterError, match=words):
        best_move(env, 0)
    assert env.heaps == [2, 4, 5] and env.agent_selection == "player_1"


class Cards(Game):
    """Each holds some cards of a deck, and the higher sum wins."""

    def __init__(self, deck, hand, shown):
        self.deck, self.numbers, self.shown = deck, hand * shown, shown
        super().__init__()

    def deal(self):
        self.hands = self.rng.permutation(self.deck)[: 2 * self.numbers // self.shown].reshape(
            2, -1
        )

    def view(self, player):
        return self.hands[[player, 1 - player][: self.shown]].reshape(-1)

    def move(self, player, action):
        lead = np.sign(self.hands[0].sum() - self.hands[1].sum())
        return (None, [lead, -lead]) if player else (1, None)


@pytest.mark.parametrize(("deck", "hand"), [(3, 1), (52, 13)])
def test_hidden_cards_are_refused_and_open_ones_are_not(deck, hand):
    with pytest.raises(canter.CanterError, match="would cheat"):
        best_move(Cards(deck, hand, shown=1))
    assert best_move(Cards(deck, hand, shown=2)) in (0, 1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_infinite_numbers_in_a_game_bring_no_warnings():
    class Unbounded(Cards):
        def deal(self):
            super().deal()
            self.space = spaces.Box(-np.inf, np.inf, (self.numbers,))
            self.best = -np.inf if self.hands[0, 0] % 2 else 0.0

    assert best_move(Unbounded(52, 3, shown=2)) in (0, 1)


class Market(Game):
    """An open random row, some open moves, and then perhaps a secret one, which must be guessed."""

    numbers, actions = 7, 4

    def __init__(self, is_secret):
        self.is_secret = is_secret
        super().__init__()

    def deal(self):
        self.row, self.moves = self.rng.integers(90, size=6).tolist(), []
        self.total, self.name, self.walls = sum(self.row), str(self.rng.random()), set(self.row)

    def view(self, player):
        shown = self.moves[: 4 if self.is_secret else 5]
        return [
            *self.row,
            sum(move * 5**at for at, move in enumerate(shown)) / 99 + len(self.moves),
        ]

    def move(self, player, action):
        self.moves.append(action)
        if len(self.moves) < 6:
            return 1 - player, None
        return None, [self.total * own for own in (LOSS if action == self.moves[4] else WIN)]


def test_a_late_secret_is_found_and_bookkeeping_is_no_secret():
    with pytest.raises(canter.CanterError, match="would cheat"):
        best_move(Market(is_secret=True))
    assert best_move(Market(is_secret=False), 0, 0, 0, 0, 3) == 3


class Hands(Game):
    """Guess the suit of the rival's lowest card."""

    actions, numbers = 4, 52

    def deal(self):
        self.hands = [set(own) for own in self.rng.permutation(52)[:10].reshape(2, 5).tolist()]

    def view(self, player):
        return [card in self.hands[player] for card in range(52)]

    def move(self, player, action):
        return None, WIN if action == min(self.hands[1]) % 4 else LOSS


class LateCard(Game):
    """Six throws of an open die, and then a card face down, which must be guessed."""

    actions, numbers = 4, 2

    def deal(self):
        self.time, self.die, self.card = 0, 0, 0

    def view(self, player):
        return [self.time, self.die]

    def move(self, player, action):
        if self.time == 6:
            return None, WIN if action == self.card else LOSS
        self.time, self.die = self.time + 1, int(self.rng.integers(6))
        self.card = int(self.rng.integers(4)) if self.time == 6 else 0
        return 1 - player, None


@pytest.mark.parametrize("kind", [Hands, LateCard])
def test_a_card_that_seldom_matters_or_comes_late_is_found(kind):
    with pytest.raises(canter.CanterError, match="would cheat"):
        best_move(kind())


def test_no_declaration_lets_it_read_future_luck():
    class Loaded(Tree):
        perfect_information = True

        def deal(self):
            super().deal()
            self.next_roll = int(self.rng.integers(2))

        def draw(self, count):
            return self.next_roll

    with pytest.raises(canter.CanterError, match="only when it happens"):
        best_move(Loaded((0, [("dice", [WIN, LOSS]), DRAW])))


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_it_finds_a_prize_that_random_play_never_does(unit):
    class Far(Tree):
        def view(self, player):
            return [len(self.path)] * 6

    line = [2 * unit, -2 * unit]
    for _ in range(14):
        line = (0, [[-unit, unit], line])
    assert best_move(Far((0, [[unit, -unit], line]))) == 1


def test_no_level_takes_a_loss_that_it_has_seen():
    env = started(Tree((0, [[-9, 9], ("dice", [[1, -1], [2, -2]])])))
    search = canter.Search(untrained(env), 10_000, level=2.5, seed=0)
    assert {search.act(env) for _ in range(30)} == {1}


def test_a_hidden_move_is_refused():
    with pytest.raises(canter.CanterError, match="would cheat"):
        best_move(rps.env())


def test_lines_that_look_alike_and_end_differently_are_kept_apart():
    class Blind(Tree):
        perfect_information = True

        def view(self, player):
            return [len(self.path)] * 6

    for seed in range(4):
        assert best_move(Blind((0, [(0, [LOSS, DRAW]), (0, [WIN, LOSS])])), seed=seed) == 1


def test_a_limit_in_seconds_ends_a_search_that_could_go_on():
    env = started(connect_four.env())
    assert canter.Search(untrained(env), seconds=0.02).act(env) in range(7)


def test_lower_levels_throw_away_more_wins_and_a_seed_repeats_them():
    def moves(level):
        search = canter.Search(untrained(env), 300, level=level, seed=0)
        return [search.act(env) for _ in range(10)]

    env = started(Nim((1, 2, 5)))
    assert moves(1) == moves(1) and len(set(moves(1))) > 2
    assert moves(1).count(11) < moves(5).count(11) == 10


def test_bad_input_is_refused_by_name():
    class Steered(Nim):
        def action_space(self, agent):
            return spaces.Box(-1, 1, (1,))

    search, policy = canter.Search(untrained(Nim())), untrained(Nim())
    for call, words in [
        (lambda: search.act(Nim()), "reset first"),
        (lambda: search.act(started(Nim((1, 0, 0)), 0)), "has finished"),
        (lambda: search.act(rps.parallel_env()), "turn-based"),
        (lambda: search.act(started(Steered())), "Discrete"),
        (lambda: search.act(started(tictactoe.env())), "trained with"),
        (lambda: canter.Search("runs/c4"), "canter.load"),
        (lambda: canter.Search(policy, 10**6), "at most 100,000"),
        (lambda: canter.Search(policy, level=6), "from 1 to 5"),
        (lambda: canter.Search(untrained(Nim(), memory="gru")), "memory"),
        (lambda: canter.Search(policy._with().__class__(policy._architecture, {})), "critic"),
    ]:
        with pytest.raises(canter.CanterError, match=words):
            call()


def test_it_needs_no_jax():
    script = "import canter, sys; canter.Search; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
