import json
from pathlib import Path

import pytest
from unity_support import DATA, ROOT, needs_data

from canter import CanterError
from canter.cli.main import main
from canter.cli.parser import parse
from canter.config.config import read_settings
from canter.config.yaml_files import to_yaml
from canter.learning.auxiliary.cloning_loss import Cloning
from canter.learning.auxiliary.ml_agents import UnityDiscriminator, UnityDistillation
from canter.unity.curriculum import Curriculum
from canter.unity.read_config import read_unity_config
from canter.unity.results import Results
from canter.unity.translate import config_for, objectives_for


def read(text, **flags):
    Path("a.yaml").write_text(text)
    return read_unity_config("a.yaml", flags)


@needs_data
def test_all_the_official_configs_pass(capsys):
    files = sorted((DATA / "config").glob("*/*.yaml"))
    assert len(files) == 39
    for file in files:
        assert main(["unity", str(file), "--check"]) == 0, file
        assert "Canter can train" in capsys.readouterr().out
        first = read_unity_config(str(file), {})
        assert read(to_yaml(first.to_data())).to_data() == first.to_data()
        assert all(config_for(trainer).run.steps for trainer in first.behaviors.values())


def test_signals_keep_their_keys_and_without_extrinsic_the_game_s_reward_is_only_logged():
    behavior = read("""
        behaviors:
          A:
            max_steps: 1000
            reward_signals:
              gail: {gamma: 0.9, strength: 0.5, demo_path: a.demo, encoding_size: 16}
              rnd: {gamma: 0.8, network_settings: {hidden_units: 4, num_layers: 3}}
            behavioral_cloning: {demo_path: b.demo, steps: 100, strength: 0.25}
    """).behavior("A")
    gail, rnd, cloning = objectives_for(behavior, None).members
    assert config_for(behavior).algorithm.reward_scale == 0
    assert gail == UnityDiscriminator(None, 0.5, 0.9, "1", (16, 16), 3e-4, reads_actions=False)
    assert rnd == UnityDistillation(None, 1, 0.8, None, (4, 4, 4), 1e-4) and not rnd.is_episodic
    assert cloning == Cloning(None, 0.25, source="0", share=0.1)


def test_the_example_configs_pass(capsys):
    for file in (ROOT / "examples" / "unity" / "config").iterdir():
        assert main(["unity", str(file), "--check", "--json"]) == 0
        expected = [] if file.stem == "any" else ["3DBall"]
        assert list(json.loads(capsys.readouterr().out)["behaviors"]) == expected


def test_values_carry_over_with_the_stock_conventions():
    configuration = read("""
        default_settings:
          hyperparameters: {learning_rate: 3e-4, learning_rate_schedule: constant, beta: 0.01}
          max_steps: 5.0e5
        behaviors:
          2048:
            hyperparameters: {buffer_size: 4096, epsilon_schedule: linear}
            reward_signals: {extrinsic: {gamma: 0.9, strength: 2}}
            self_play: null
            network_settings: {memory: null, num_layers: 3}
    """)
    values = config_for(configuration.behavior("2048")).values()
    expected = {"steps": 500_000, "learning_rate": 3e-4, "entropy_weight": 0.01, "gamma": 0.9}
    expected |= {"entropy_schedule": "constant", "clip_schedule": "linear", "final_clip_range": 0.1}
    expected |= {"rollout_steps": 4096, "hidden": (128,) * 3, "reward_scale": 2, "time_horizon": 64}
    expected |= dict.fromkeys(["clip_separately", "clip_value", "average_entropy"], True)
    expected |= {"action_scale": 1 / 3, "initial_std": 1, "max_gradient_norm": None}
    assert {name: values[name] for name in expected} == expected
    assert configuration.behavior("other").hyperparameters.buffer_size == 10_240
    sac = read("behaviors: {A: {trainer_type: sac, hyperparameters: {steps_per_update: 20}}}")
    assert config_for(sac.behavior("A")).algorithm.updates_per_step == 0.05


@pytest.mark.parametrize("trainer_type", ["ppo", "a2c", "sac", "td3", "dqn"])
def test_what_canter_adds_to_the_algorithms_is_off(trainer_type):
    behavior = read(f"behaviors: {{A: {{trainer_type: {trainer_type}}}}}").behavior("A")
    additions = "sparse_scaling std_floor kl_limit critic_width noise_color critic_learning_rate"
    values = config_for(behavior).values()
    assert not [name for name in [*additions.split(), "layer_norm"] if values.get(name)]
    assert (values.get("n_step", 1), values.get("continuous_entropy_target", -1)) == (1, -1)


def test_flags_beat_the_file_and_may_be_shortened():
    words = "unity a.yaml --run=b --no-graphics --time_scale 3 --env x --env-args"
    flags = parse([*words.split(), "--my_flag", "1", "--seed", "2"])
    configuration = read(
        "{env_settings: {seed: 7}, engine_settings: {time_scale: 9, width: 20}}", **flags
    )
    assert (configuration.engine.time_scale, configuration.engine.width) == (3, 20)
    assert configuration.engine.no_graphics
    assert configuration.env.env_args == ["--my_flag", "1", "--seed", "2"]
    assert (configuration.env.seed, configuration.run_path) == (7, Path("results/b"))


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", {}, "is empty"),
        ("behaviours: {}", {}, "Did you mean behaviors"),
        ("behaviors: {A: {network_settings: {hiden_units: 3}}}", {}, "A.network_settings has no"),
        ("behaviors: {A: {hyperparameters: {tau: 1}}}", {}, "no key called tau"),
        ("behaviors: {A: {max_steps: -1}}", {}, r"behaviors\.A\.max_steps must be above 0"),
        ("behaviors: [A]", {}, "must hold lines"),
        ("behaviors: {A: {threaded: [1]}}", {}, "true or false"),
        ("behaviors: {A: {reward_signals: {gail: {use_vail: true}}}}", {}, "cannot train"),
        ("default_settings: {behavioral_cloning: {}}", {}, "cloning needs a demo_path"),
        ("environment_parameters: {g: {curriculum: [{value: 1}, {value: 2}]}}", {}, "but the last"),
        ("environment_parameters: {g: {sampler_type: normal}}", {}, "one of constant"),
        ("environment_parameters: {g: 1e39}", {}, "within"),
        ("behaviors:", {"num_envs": "2"}, "give a build"),
        ("behaviors:", {"num_envs": "x"}, "^--num-envs must be"),
        ("behaviors:", {"run_id": "../x"}, "inside --results-dir"),
        ("behaviors:", {"force": True, "resume": True}, "would delete"),
        ("checkpoint_settings: {resume: true}", {"force": True}, "settings.resume in the config"),
        ("behaviors:", {"device": "mps"}, "cpu or cuda"),
    ],
)
def test_mistakes_are_named(text, flags, message):
    with pytest.raises(CanterError, match=message):
        read(text, **flags)


@pytest.mark.parametrize(
    ("keys", "expected", "note"),
    [
        ("network_settings: {normalize: 1}", {"normalize_observations": True}, ""),
        ("network_settings: {normalize: 0}", {"normalize_observations": False}, ""),
        ("network_settings: {normalize: }", {"normalize_observations": False}, "is empty"),
        ("network_settings: {normalize: flase}", {"normalize_observations": True}, "as true"),
        ("network_settings: {normalize: 'false'}", {"normalize_observations": False}, "for true"),
        ("network_settings: {hidden_units: 8.0, num_layers: true}", {"hidden": (8,)}, ""),
        ("time_horizon: 64.9", {"time_horizon": 64}, "is cut to 64"),
        ("hyperparameters: {buffer_size: 8}", {"rollout_steps": 1024}, "raised to the batch_size"),
        ("trainer_type: sac, hyperparameters: {buffer_size: 8}", {"buffer_size": 128}, "raised"),
        ("hyperparameters: {beta: false, epsilon: 0}", {"entropy_weight": 0, "clip_range": 0}, ""),
        ("hyperparameters: {learning_rate: 0}", {"learning_rate": 0}, "learn nothing"),
        ("trainer_type: sac, hyperparameters: {tau: 0, init_entcoef: 0}", {"tau": 0}, ""),
        ("reward_signals: {extrinsic: {strength: 0}}", {"reward_scale": 0}, "learn nothing"),
        ("reward_signals: {extrinsic: {}, curiosity: {strength: 0.0}}", {}, "is left out"),
        ("behavioral_cloning: {demo_path: a.demo, strength: 0}", {}, "is left out"),
        ("keep_checkpoints: -5", {}, ""),
    ],
)
def test_what_mlagents_learn_takes_is_taken(keys, expected, note):
    configuration = read(f"behaviors: {{A: {{{keys}}}}}")
    assert [note in each for each in configuration.notes] == ([True] if note else [])
    saved = config_for(configuration.behavior("A")).to_save(print)
    values = read_settings(saved)  # As when the run is opened again.
    assert all(values[name] == pytest.approx(value) for name, value in expected.items())
    assert read(to_yaml(configuration.to_data())).to_data() == configuration.to_data()


def test_parameters_may_be_booleans_and_measure_an_unlisted_behaviour():
    configuration = read("""
        behaviors: {Agent: {}}
        checkpoint_settings: {run_id: 2026-01-31}
        environment_parameters:
          wind: true
          rain: {sampler_type: uniform, sampler_parameters: {min_value: false, seed: 3.0}}
          fog:
            curriculum:
              - {value: no, completion_criteria: {behavior: Agnet, require_reset: 1}}
              - {value: yes}
    """)
    lessons = [lesson for own in configuration.parameters.values() for lesson in own]
    assert [lesson.sampler.numbers for lesson in lessons] == [(1,), (0, 1), (0,), (1,)]
    assert "never ends. Did you mean Agent" in configuration.notes[0]
    assert configuration.run_path.name == "2026-01-31"


def test_the_schedules_of_default_settings_do_not_follow_a_behaviours_own():
    own = "behaviors: {A: {hyperparameters: {learning_rate_schedule: constant}}}"
    for defaults, expected in (("", "constant"), ("default_settings: {max_steps: 9}", "linear")):
        hyperparameters = read(f"{own}\n{defaults}").behavior("A").hyperparameters
        assert hyperparameters.beta_schedule == hyperparameters.epsilon_schedule == expected


@pytest.mark.parametrize(
    ("keys", "flags", "resume", "note"),
    [
        ("force: true", {"resume": True}, True, "force has no effect"),
        ("force: true, resume: 1", {}, True, "force has no effect"),
        ("resume: true", {"initialize_from": "a"}, False, "resume has no effect"),
        ("", {"initialize_from": "a", "resume": True}, True, "only for behaviours that are new"),
    ],
)
def test_starting_and_carrying_on_have_the_stock_priority(keys, flags, resume, note):
    configuration = read(f"checkpoint_settings: {{{keys}}}", **flags)
    assert (configuration.checkpoints.resume, configuration.checkpoints.force) == (resume, False)
    assert note in configuration.notes[0]


def test_a_numbered_gpu_is_chosen_for_jax_alone(monkeypatch):
    configuration, updates = read("torch_settings: {device: 'cuda:1'}"), {}
    assert configuration.to_data()["torch_settings"] == {"device": "cuda:1"}
    assert read("behaviors:", device="cpu:0").device.kind == "cpu"
    monkeypatch.setattr("jax.config.update", updates.__setitem__)
    with pytest.raises(CanterError, match="only cuda:1"), configuration.device.starting_jax():
        raise CanterError("JAX finds none.")
    assert configuration.device.kind == "gpu" and updates == {"jax_cuda_visible_devices": "1"}


def test_what_has_no_effect_is_said(capsys):
    Path("a.yaml").write_text("behaviors: {A: {framework: pytorch, threaded: true}}")
    assert main(["unity", "a.yaml", "--check", "--no-graphics", "--train"]) == 0
    out, err = capsys.readouterr()
    assert "threaded has no effect" in out
    assert all(f"{word} has no effect" in err for word in ("framework", "--no-graphics", "--train"))


def test_a_curriculum_follows_the_stock_rules():
    configuration = read("""
        env_settings: {seed: 40}
        environment_parameters:
          mass: {sampler_type: uniform}
          wall:
            curriculum:
              - {value: 1, completion_criteria: {behavior: A, threshold: 0.8, min_lesson_length: 2}}
              - value: {sampler_type: gaussian}
                completion_criteria: {behavior: A, measure: progress, threshold: 0.5}
              - {value: 3}
    """)
    curriculum = Curriculum(configuration.parameters, {})
    curriculum.add_returns("A", [1.0])
    assert not curriculum.advance({"A": 1})  # Too few episodes.
    curriculum.add_returns("A", [-50.0, 1.0, 1.0])
    assert not curriculum.advance({"A": 1})  # Smoothed from 0, the measure is 0.75.
    assert list(curriculum.advance({"A": 1})) == ["wall"]  # And now 0.9375.
    assert [sampler.seed for sampler in curriculum.samplers().values()] == [40, 42]
    assert not curriculum.advance({"A": 0.5}) and curriculum.advance({"A": 0.51})
    assert not curriculum.advance({"A": 1}) and curriculum.samplers()["wall"].numbers == (3,)


@pytest.mark.parametrize(
    "name",
    ["..", "../../x", "/etc/x", "a\\b", "C:x", "", "run.json", "run_logs", "NUL", "é" * 300, "a\0"],
)
def test_no_behaviour_name_leaves_its_folder_or_takes_anothers_place(name):
    results = Results(Path("results").absolute())
    results.logs.mkdir(parents=True)
    results.keep_model(name, 1, b"", 5)
    results.write_model(name, b"")
    assert results.folder_path(name).resolve().parent == results.path
    assert len(list(results.path.iterdir())) == 3 and [*Path().iterdir()] == [Path("results")]
    assert results.model_file("My Behavior").name == "My Behavior.onnx"


def test_only_the_newest_numbered_models_are_kept():
    results = Results(Path())
    for steps in (900, 1000, 20_000):
        results.keep_model("A", steps, b"", 2)
    results.keep_model("A", 30_000, b"", -1)
    assert {path.stem for path in Path("A").iterdir()} == {"A-1000", "A-20000", "A-30000"}


def test_memory_keeps_its_keys_and_a_batch_has_whole_sequences():
    text = "behaviors: {A: {hyperparameters: {batch_size: 100}, network_settings: {memory: %s}}}"
    settings = config_for(read(text % "{sequence_length: 8}").behavior("A")).algorithm
    found = settings.memory, settings.memory_size, settings.sequence_length, settings.batch_size
    assert found == ("gru", 128, 8, 96)
    with pytest.raises(CanterError, match="sequence_length is 128, but a batch has only 100"):
        read(text % "{sequence_length: 128}")
