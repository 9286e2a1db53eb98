"""Each example runs as a user would run it, and learns its task."""

import json
from pathlib import Path

import pytest
from support import read_csv, run_python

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


def test_a_person_can_play_tic_tac_toe():
    canter.train(
        "pettingzoo.classic.tictactoe_v3:env", self_play=True, steps=1, final_episodes=1, out="a"
    )
    moves = "x\n" + "\n".join("123456789" * 9)
    result = run_python(EXAMPLES / "games" / "play_tic_tac_toe.py", "a", input=moves)
    assert result.returncode == 0 and "Choose one of 1, 2" in result.stdout, result.stderr
    assert "go second" in result.stdout
