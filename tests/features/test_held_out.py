"""eval_env and eval_env_option."""

import json

import pytest
from shop import Shop
from support import Counter, run_command, train_tiny

import canter

pytestmark = pytest.mark.usefixtures("no_plots")


def test_options_change_only_the_evaluations_and_outlast_a_resume():
    options = {"env_option": {"price": 2, "level": 1}, "eval_env_option": {"price": 10}}
    train_tiny(Shop, out="run", eval_every=160, **options)
    run = canter.resume("run", steps=480)
    assert set(run.metrics["mean_return"]) == {12}
    assert run.metrics["eval_return"][4::5].tolist() == [44] * 3 and run.mean_return == 44
    assert json.loads(run_command(["eval", "run", "--json"]).out)["mean_return"] == 44


def test_it_chooses_the_best_policy():
    def lower_the_price(training):
        kept[training.steps], held_out.price = training.policy, -training.steps

    kept, held_out = {}, Shop()
    run = train_tiny(Shop, eval_env=held_out, eval_every=64, hook=lower_the_price, out="run")
    best, last = (policy.act([1.0]) for policy in (kept[64], kept[320]))
    assert run.policy.act([1.0]) == best != last
    with pytest.raises(canter.CanterError, match="chooses its best policy on an eval_env"):
        canter.resume("run", steps=400, env=Shop)


def test_a_compiled_run_is_evaluated_on_it():
    run = train_tiny("CartPole-v1", eval_env_option={"sutton_barto_reward": True}, eval_every=160)
    assert run.metrics["eval_return"][-1] == run.mean_return == -1 < run.metrics["mean_return"][-1]


def test_the_only_copy_can_have_one():
    run = train_tiny(Shop(), eval_env=Counter, num_envs=1, eval_every=160)
    assert run.metrics["eval_return"][-1] == 3 and run.metrics["mean_return"][-1] == 4


def test_mistakes_show_before_training(tmp_path):
    with pytest.raises(canter.CanterError, match=r"eval_env \(Pendulum-v1\) has Box"):
        train_tiny(Shop, eval_env="Pendulum-v1")
    with pytest.raises(canter.CanterError, match=r"eval_env: The env options.*prize"):
        train_tiny(Shop, eval_env_option={"prize": 1})
    assert not (tmp_path / "runs").exists()


def test_skipped_evaluations_are_reported(capsys):
    train_tiny(Counter, eval_env_option={"length": 50}, eval_budget=0.5)
    said = capsys.readouterr().err
    assert "Evaluations are being skipped: they have taken 500 steps" in said
    assert "Skipped 8 of 10 evaluations" in said


def test_another_one_on_resume_chooses_the_best_policy_anew(tmp_path):
    (tmp_path / "shops.py").write_text(
        "from shop import Shop\ndef rich(): return Shop(9)\ndef poor(): return Shop(1)\n"
    )
    before = train_tiny(Shop, eval_env="shops.py:rich", eval_every=160, out="run").policy
    after = canter.resume("run", steps=480, eval_env="shops.py:poor").policy
    assert after.act([1.0]) != before.act([1.0])
