"""Each example runs as a user would run it, and learns its task."""

import json
import re
import subprocess
from pathlib import Path
from shutil import copytree, which

import pytest
from gymnasium.spaces import Box, Discrete
from support import random_policy, read_csv, run_python

import canter

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"
LEAST_RETURNS = {
    "jax_environment": -4,
    "many_agents": 1,
    "own_encoder": 150,
    "own_environment": 8,
    "own_loop": 50,
    "vector_environment": 100,
    "workers": 150,
}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example(name):
    result = run_python(EXAMPLES / f"{name}.py")
    assert result.returncode == 0 and "Warning" not in result.stderr, result.stderr
    (run,) = Path("runs").iterdir()
    if name == "own_loop":
        assert canter.Agent.load(run).steps == 10_000
        score = read_csv(run / "metrics.csv")[-1]["mean_return"]
    else:
        score = json.loads((run / "run.json").read_text())["result"]["mean_return"]
    assert float(score) >= LEAST_RETURNS[name]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "env"), [("tic-tac-toe", "classic/tictactoe-v3"), ("connect-four", "pgx:connect_four")]
)
def test_a_person_can_play_a_board_game(game, env):
    canter.train(env, self_play=True, steps=1, final_episodes=1, eval_every=0, hidden=[8], out="a")
    moves = "x\n" + "\n".join("123456789" * 9)
    flags = "--game", game, "--level", "2"
    result = run_python(EXAMPLES / "games" / "play.py", "a", *flags, input=moves)
    assert result.returncode == 0 and "Choose one of 1, 2" in result.stdout, result.stderr
    assert "go second" in result.stdout


@pytest.mark.posix
@pytest.mark.parametrize("language", ["c", "c#"])
def test_the_header_balances_a_pole_of_another_program(language):
    if missing := [own for own in ["cc", *["mcs", "mono"] * (language == "c#")] if not which(own)]:
        pytest.skip(f"There is no {missing[0]}.")
    copytree(EXAMPLES / "c", ".", dirs_exist_ok=True)
    policy = random_policy(Box(-9, 9, (4,)), Discrete(2), hidden=(), normalize_observations=False)
    policy._weights["head.bias"][:] = 0
    policy._weights["head.weight"][:] = [[0, 0.1], [0, 0.3], [0, 3], [0, 1]]  # A linear controller.
    canter.export(policy, "pilot.h")
    lines = re.findall(r"```sh\n(.*?)```", Path("README.md").read_text(), re.DOTALL)
    done = subprocess.run(
        lines[1 + (language == "c#")], shell=True, capture_output=True, check=True
    )
    assert done.stdout.strip() == b"The pole stood for 500 steps."
