"""Train tic-tac-toe by self-play, and then play against the policy in the terminal.

Usage: python examples/games/play_tic_tac_toe.py [RUN]

Without RUN, it first trains runs/tic-tac-toe, which takes a minute or two. It needs the pettingzoo
extra, and pygame.
"""

import sys
from pathlib import Path

from pettingzoo.classic.tictactoe import tictactoe

import canter


def show(board) -> None:
    """`board` is [3, 3, 2]: your marks, and then the policy's. A free cell shows its number."""
    cells = board.reshape(9, 2)
    marks = ["X" if own else "O" if other else str(n) for n, (own, other) in enumerate(cells, 1)]
    print("\n" + "\n".join(" ".join(marks[row : row + 3]) for row in (0, 3, 6)))


def ask(observation) -> int:
    free = [str(number) for number, is_free in enumerate(observation["action_mask"], 1) if is_free]
    show(observation["observation"])
    while (answer := input("Your move: ").strip()) not in free:
        print(f"Choose one of {', '.join(free)}.")
    return int(answer) - 1


def play(policy: canter.Policy, seat: int) -> None:
    env = tictactoe.env()
    env.reset()
    for agent in env.agent_iter():
        observation, reward, is_over, _, _ = env.last()
        is_yours = agent == env.possible_agents[seat]
        if is_over and is_yours:
            show(observation["observation"])
            print({1: "You win!", 0: "A draw.", -1: "You lose."}[reward])
        env.step(None if is_over else ask(observation) if is_yours else policy.act(observation))


if __name__ == "__main__":
    run_dir = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/tic-tac-toe")
    if len(sys.argv) == 1 and not run_dir.exists():
        canter.train(tictactoe.env, self_play=True, out=run_dir)
    policy, games = canter.load(run_dir), 0
    try:
        while True:
            print("\nYou are X, and you go", ("first.", "second.")[games % 2], "Ctrl-C stops.")
            play(policy, seat=games % 2)
            games += 1
    except (EOFError, KeyboardInterrupt):
        print()
