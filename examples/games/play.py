"""Train tic-tac-toe or Connect Four by self-play, and then play against it in the terminal.

    python examples/games/play.py --game connect-four --level 3

Without RUN, it first trains a policy under runs/, for a few minutes. It needs the pgx extra.
"""

import argparse
from pathlib import Path

import canter

# Each game's id, and the steps to train it for.
GAMES = {
    "tic-tac-toe": ("pgx:tic_tac_toe", 1_000_000),
    "connect-four": ("pgx:connect_four", 20_000_000),
}


def show(board) -> None:
    """`board` is [rows, columns, 2]: your marks, and then the policy's."""
    marks = ["X" if own else "O" if other else "." for own, other in board.reshape(-1, 2)]
    width = board.shape[1]
    if width == 3:  # A free cell shows its number.
        marks = [str(cell) if mark == "." else mark for cell, mark in enumerate(marks, 1)]
    else:
        marks += map(str, range(1, width + 1))
    rows = (marks[start : start + width] for start in range(0, len(marks), width))
    print("\n" + "\n".join(map(" ".join, rows)))


def ask(observation) -> int:
    free = [str(number) for number, is_free in enumerate(observation["action_mask"], 1) if is_free]
    show(observation["observation"])
    while (answer := input("Your move: ").strip()) not in free:
        print(f"Choose one of {', '.join(free)}.")
    return int(answer) - 1


def play(env, search: canter.Search, goes_first: bool) -> None:
    env.reset()
    you = next(own for own in env.agents if (own == env.agent_selection) == goes_first)
    while not env.terminations[you]:
        env.step(ask(env.observe(you)) if env.agent_selection == you else search.act(env))
    board = env.observe(env.agent_selection)["observation"]
    show(board if env.agent_selection == you else board[..., ::-1])
    print({1: "You win!", 0: "A draw.", -1: "You lose."}[env.rewards[you]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", nargs="?", type=Path, metavar="RUN", help="A run of that game.")
    parser.add_argument("--game", choices=GAMES, default="tic-tac-toe")
    parser.add_argument("--level", type=float, default=3, help="From 1 to 5. (default: 3)")
    given = parser.parse_args()
    (name, steps), run_dir = GAMES[given.game], given.run or Path("runs", given.game)
    try:
        if not (given.run or run_dir.exists()):
            canter.train(name, self_play=True, steps=steps, out=run_dir)
        search = canter.Search(canter.load(run_dir), 600, level=given.level)
        env, goes_first = canter.make_game(name), True
        env.reset()
        search.act(env)  # It refuses a run of another game.
        while True:
            print("\nYou are X, and you go", "first." if goes_first else "second.", "Ctrl-C stops.")
            play(env, search, goes_first)
            goes_first = not goes_first
    except canter.CanterError as error:
        raise SystemExit(f"Cannot play --game {given.game}. {error}") from None
    except (EOFError, KeyboardInterrupt):
        print()
