import json

import pytest
from support import SOLVING, Crowd, read_csv, train_to_solve

import canter
from canter import CanterError
from canter.cli.main import main
from canter.config.yaml_files import read_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


@pytest.mark.parametrize(("algo", "workers"), [("ppo", 2), ("sac", 0)])
def test_agents_that_join_and_leave_with_a_policy_for_each_kind(algo, workers, capsys):
    more = {"steps": 3 * SOLVING[algo]["steps"], "learning_rate": 0.01}
    # The walkers see the same and have different futures, so a far horizon only adds noise.
    run = train_to_solve(Crowd, algo, workers=workers, out="run", gamma=0.5, **more)
    returns = {name: figures["mean_return"] for name, figures in run.by_policy.items()}
    assert algo == "ppo" or read_file("run/config.yaml")["rollout_steps"] == 2 * 50
    assert returns == {"walker": (2 + 5) / 2, "flyer": 3}
    lengths = {(row["policy"], row["length"]) for row in read_csv(run.run_dir / "episodes.csv")}
    assert lengths == {("walker", "2"), ("walker", "5"), ("flyer", "3")}
    assert canter.load("run", name="flyer").act([3, 3]) == canter.load("run", name="walker_1").act(
        [4]
    )
    with pytest.raises(CanterError, match="walker, flyer"):
        canter.load("run")
    assert main(["eval", "run", "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["by_policy"]["walker"]["mean_return"] == 3.5
