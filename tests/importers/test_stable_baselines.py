import base64
import json
import math
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import TINY, run_command, run_python

import canter
from canter.importers.files import opening

SAVED = Path(__file__).with_name("fixtures") / "baselines"
pytestmark = pytest.mark.usefixtures("quick_compiling")
NOISE = f"{Path(__file__).parents[2] / 'benchmarks' / 'tasks' / 'noise_envs.py'}:Noise"
ZOO_CONFIG = "!!python/object/apply:collections.OrderedDict\n- - - {}\n    - {}\n"


def rewrite(path, change=None, **members):
    """Change a model's `data`, or replace its other members."""
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    if change:
        change(data := json.loads(content["data"]))
        content["data"] = json.dumps(data)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, own in (
            content | {key.replace("_", "."): own for key, own in members.items()}
        ).items():
            archive.writestr(name, own)


def pickled(value):
    return {":serialized:": base64.b64encode(pickle.dumps(value, 5)).decode()}


def imported(kind):
    from benchmarks.harness.replaying import import_baselines

    return import_baselines(SAVED / kind, Path("imported"))


@pytest.mark.parametrize("kind", sorted(path.name for path in SAVED.iterdir()))
def test_an_import_has_the_models_own_actions_and_values(kind):
    from benchmarks.harness.replaying import baselines_errors

    imported(kind)
    actions, values = baselines_errors(SAVED / kind, canter.load("imported"))
    assert actions < 1e-5 and (values is None) == (kind in ("recurrent", "ppo_squashed"))
    assert (values or 0) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ppo_all", "ppo_stack_last", "recurrent", "sac_sde"])
@pytest.mark.filterwarnings("ignore:At the start of an episode")
def test_an_import_is_exported(kind):
    policy = imported(kind).policy
    for file in ("pilot.onnx", "pilot.h"):  # Each is compared with the policy as it is written.
        assert canter.export(policy, file, outputs=["probabilities"]).exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "algo"),
    [
        *[(kind, "ppo") for kind in ("ppo_all", "ppo_stack_last", "recurrent")],
        *[("sac_sde", "sac"), ("td3", "td3"), ("dqn", "dqn")],
    ],
)
def test_training_goes_on_from_the_same_actor_and_critic_and_resumes_without_the_import(kind, algo):
    from benchmarks.harness.replaying import baselines_errors

    imported(kind)
    options = json.loads((SAVED / kind / "expected.json").read_text())["settings"]["env_option"]
    tiny = {name: own for name, own in TINY.items() if "hidden" not in name}
    settings = {"algo": algo, "env_option": options, "learning_rate": 1e-12, "steps": 256}
    settings |= {} if algo == "ppo" else {"warmup_steps": 32}
    canter.train(NOISE, init_from="imported", out="on", **tiny | settings)
    shutil.rmtree("imported")
    canter.resume("on", steps=384)
    canter.train(NOISE, init_from="on", out="further", **tiny | settings)
    for run in ("on", "further"):
        actions, values = baselines_errors(SAVED / kind, canter.load(run, "last"))
        assert actions < 1e-4 and (values or 0) < 1e-3


@pytest.mark.slow
def test_the_critic_keeps_the_tasks_value_beside_a_bonus():
    before = imported("ppo").policy.value([1, 2, 3])
    settings = {"steps": 64, "num_envs": 1, "rollout_steps": 64, "learning_rate": 1e-12}
    run = canter.train(NOISE, init_from="imported", bonus="rnd", final_episodes=1, **settings)
    assert run.policy.value([1, 2, 3]) == pytest.approx(before, abs=1e-4)


def test_the_command_needs_neither_an_environment_nor_pytorch_nor_pickle(copy_of):
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "def refuse(event, _): assert event != 'pickle.find_class'\n"
        "sys.addaudithook(refuse); from canter.cli.main import main\n"
        f"sys.exit(main(['import', {str(copy_of('baselines/ppo') / 'model')!r}, '--json']))"
    )
    done = run_python("-c", program)
    assert "Using the normaliser saved" in done.stderr
    run = json.loads(done.stdout)["run_dir"]
    assert run_command(["eval", run, "--env", NOISE]).status == 0
    assert "--init-from" in run_command(["resume", run]).err
    assert "--init-from" in run_command(["train", "--config", f"{run}/config.yaml"]).err


def test_a_normaliser_is_never_left_out_in_silence(copy_of, capsys):
    folder = copy_of("baselines/ppo")
    model, reading = folder / "model.zip", np.array([50.0, -30, 10])

    def action(**given):
        return canter.import_model(given.pop("model", model), **given).policy.act(reading).tolist()

    right = action(normalizer=folder / "stats.pkl")
    assert action() == right != action(normalizer="none")
    assert "Using the normaliser" in capsys.readouterr().err
    shutil.copy(model, folder / "rl_model_32_steps.zip")
    with pytest.raises(canter.CanterError, match=r"stats\.pkl may hold the statistics"):
        action()
    shutil.copy(folder / "stats.pkl", folder / "rl_model_vecnormalize_32_steps.pkl")
    assert action(model=folder / "rl_model_32_steps.zip") == right
    for file in folder.glob("*.pkl"):
        file.unlink()
    with pytest.raises(canter.CanterError, match="was trained with VecNormalize"):
        action()


def test_a_model_with_replay_shows_which_normaliser_is_its_own(copy_of):
    folder, reading = copy_of("baselines/td3"), np.array([50.0, -30, 10])
    right = canter.import_model(folder / "model.zip").policy.act(reading)
    assert (
        right != canter.import_model(folder / "model.zip", normalizer="none").policy.act(reading)
    ).any()
    (folder / "best").mkdir()
    with pytest.raises(canter.CanterError, match="was trained with VecNormalize"):
        canter.import_model((folder / "model.zip").rename(folder / "best/model.zip"))
    shutil.copy(SAVED / "ppo/stats.pkl", folder := copy_of("baselines/ppo_squashed", "other"))
    with pytest.raises(canter.CanterError, match="may hold the statistics"):
        canter.import_model(folder / "model.zip")


def test_a_model_that_was_loaded_and_saved_again_still_shows_its_normaliser(copy_of):
    rewrite(
        model := copy_of("baselines/ppo") / "model.zip", lambda data: data.update(_last_obs=None)
    )
    Path("saved/stats.pkl").unlink()
    with pytest.raises(canter.CanterError, match="was trained with VecNormalize"):
        canter.import_model(model)


def test_attributes_that_acting_does_not_need_may_be_of_any_form(copy_of):
    odd = {"gamma": pickled(np.float32(0.5)), "n_steps": pickled(np.int64(16)), "max_grad_norm": 0}
    rewrite(model := copy_of("baselines/ppo") / "model.zip", lambda data: data.update(odd))
    Path("saved/config.yml").write_text("- another program's\n---\n")
    assert canter.import_model(model.rename("saved/model.pt")).policy.gamma == 0.5


def test_wide_bounds_cost_an_action_no_digits(copy_of):
    model, reading = copy_of("baselines/ppo") / "model.zip", np.zeros(3)
    narrow = canter.import_model(model).policy.act(reading)
    wide = {"action_space": pickled(spaces.Box(-2, 1e9, (2,)))}
    rewrite(model, lambda data: data.update(wide))
    assert -2 < narrow[0] < 2 and canter.import_model(model).policy.act(reading)[0] == narrow[0]


def test_a_key_called_action_mask_is_only_a_feature_of_a_plain_model(copy_of):
    model = copy_of("baselines/dqn") / "model.zip"
    given = {"normalizer": "none", "quiet": True}
    wanted = canter.import_model(model, **given).policy.act(np.zeros(3))
    nested = {"observation_space": pickled(spaces.Dict(action_mask=spaces.Box(0, 1, (3,))))}
    rewrite(model, lambda data: data.update(nested))
    assert canter.import_model(model, **given).policy.act({"action_mask": np.zeros(3)}) == wanted


@pytest.mark.parametrize("space", [spaces.Discrete(5 * 10**8), spaces.MultiBinary(5 * 10**8)])
def test_a_space_past_the_limit_is_refused(space, copy_of):
    huge = {"observation_space": pickled(space)}
    rewrite(model := copy_of("baselines/ppo") / "model.zip", lambda data: data.update(huge))
    with pytest.raises(canter.CanterError, match="a space of 500,000,000 numbers"):
        canter.import_model(model)


def test_another_models_normaliser_is_refused():
    with pytest.raises(canter.CanterError, match=r"normaliser is for an observation\['speed'\]"):
        canter.import_model(SAVED / "ppo/model.zip", normalizer=SAVED / "ppo_all/stats.pkl")


def test_the_zoos_config_is_obeyed(copy_of):
    model = copy_of("baselines/ppo_stack_last") / "model.zip"
    (config := Path("saved/model/config.yml")).parent.mkdir()
    config.write_text(ZOO_CONFIG.format("frame_stack", 3))
    assert canter.import_model(model, NOISE).policy._architecture.frame_stack == 3
    config.write_text(ZOO_CONFIG.format("env_wrapper", "- my.Wrapper: {size: 2}"))
    with pytest.raises(canter.CanterError, match=r"needs the wrapper my\.Wrapper"):
        canter.import_model(model, "Pendulum-v1")
    config.write_text(ZOO_CONFIG.format("normalize", "true"))
    Path("saved/stats.pkl").unlink()
    with pytest.raises(canter.CanterError, match=r"config\.yml shows that"):
        canter.import_model(model)


@pytest.mark.parametrize(
    ("kind", "env", "options", "message"),
    [
        ("ppo_stack_last", NOISE, {}, "--frame-stack 3"),
        ("a2c_parts", NOISE, {}, "has observations in Dict"),
        ("ppo", NOISE, {"kind": "choice"}, "has actions in Box"),
        ("maskable", NOISE, {"kind": "choices"}, "gives no masks"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(kind, env, options, message):
    with pytest.raises(canter.CanterError, match=message):
        canter.import_model(SAVED / kind / "model.zip", env, env_option=options, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("entry", "key", "value", "named"),
    [
        ("policy_kwargs", "features_extractor_class", "<class '__main__.Mine'>", "__main__.Mine"),
        ("policy_kwargs", "activation_fn", "<class 'torch.nn.Hardswish'>", "Hardswish"),
        ("policy_class", "__module__", "sb3_contrib.qrdqn.policies", "qrdqn"),
    ],
)
def test_what_canter_cannot_reproduce_is_refused_by_name(entry, key, value, named, copy_of):
    rewrite(
        model := copy_of("baselines/ppo") / "model.zip",
        lambda data: data[entry].update({key: value}),
    )
    with pytest.raises(canter.CanterError, match=named):
        canter.import_model(model)


def test_a_score_far_below_that_of_its_training_gets_a_hint(copy_of):
    model = copy_of("baselines/ppo") / "model.zip"
    entry = {"ep_info_buffer": pickled([{"r": 0.0}] * 90 + [{"r": 100.0}] * 10)}
    rewrite(model, lambda data: data.update(entry))
    assert "scored 100 at the end of its training" in canter.import_model(model, NOISE).hints[0]


class Intruder:
    def __reduce__(self):
        return os.mkdir, ("intruded",)


@pytest.mark.parametrize("place", ["normalizer", "weights", "space"])
def test_code_in_a_file_is_named_and_never_run(place, copy_of):
    model, payload = copy_of("baselines/ppo") / "model.zip", pickle.dumps(Intruder())
    if place == "normalizer":
        Path("saved/stats.pkl").rename(file := Path("saved/vecnormalize.pkl"))
        file.write_bytes(payload)
    elif place == "weights":
        rewrite(model, policy_pth=payload)
    else:
        rewrite(model, lambda data: data.update(observation_space=pickled(Intruder())))
    with pytest.raises(canter.CanterError, match=r"names '\w+\.mkdir'"):
        canter.import_model(model)
    assert not Path("intruded").exists()


@pytest.mark.parametrize("kind", ["ppo", "td3"])
def test_any_damage_gives_a_policy_or_a_clear_refusal(kind, copy_of):
    from canter.importers.model import ImportOptions
    from canter.importers.table import read_policy
    from canter.system.console import Console

    folder, rng, refusals = copy_of(f"baselines/{kind}"), np.random.default_rng(0), 0
    files = {file: file.read_bytes() for file in (folder / "model.zip", folder / "stats.pkl")}
    weights = zipfile.ZipFile(folder / "model.zip").read("policy.pth")

    def damaged(content):
        place = rng.integers(len(content))
        return content[:place] + (rng.bytes(1) + content[place + 1 :]) * (rng.random() < 0.8)

    for trial in range(240):
        for number, (file, content) in enumerate(files.items()):
            file.write_bytes(damaged(content) if trial % 3 == number else content)
        if trial % 3 == 2:
            rewrite(folder / "model.zip", policy_pth=damaged(weights))
        try:
            read_policy(
                folder / "model.zip",
                ImportOptions(normalizer=str(folder / "stats.pkl")),
                Console(True),
            )
        except canter.CanterError:
            refusals += 1
    assert refusals > 100


def test_a_file_that_would_unpack_past_the_limit_is_refused(copy_of, monkeypatch):
    monkeypatch.setattr(opening, "MOST_BYTES", 2**20)
    rewrite(model := copy_of("baselines/ppo") / "model.zip", padding=bytes(2**21))
    assert model.stat().st_size < 2**16
    with pytest.raises(canter.CanterError, match="imports at most 1 MB"):
        canter.import_model(model)


def test_a_refused_import_leaves_the_run_that_it_would_have_replaced():
    first = canter.import_model(SAVED / "maskable/model.zip", out="run")
    assert math.isnan(first.mean_return)
    Path("empty.zip").touch()
    with pytest.raises(canter.CanterError, match="is not a model that Stable-Baselines3 saved"):
        canter.import_model("empty.zip", out="run", force=True)
    assert canter.load("run").act(1, mask=[0, 0, 1, 1, 0]).tolist() == [2, 0]
