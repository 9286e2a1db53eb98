import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_support import STRICT, Header, compiled, flat, needs_compiler
from gymnasium import spaces
from support import UNIT, random_policy, run_command

import canter
from canter.exporting.c import body
from canter.policy.blocks.dense import fan_in
from canter.policy.blocks.stacks import ACTIVATIONS
from canter.policy.spaces import Group, Leaf

pytestmark = needs_compiler

NUMBERS = spaces.Box(-3, 3, (5,))
MIXED = spaces.Dict(
    {
        "gear": spaces.Discrete(3, start=-1),
        "keys": spaces.MultiBinary(2),
        "steer": spaces.Box(np.float32([-2, 0]), np.float32([2, 10])),
        "third": spaces.Box(-0.1, 0.1, (1,), np.float64),
        "whole": spaces.Box(0, 9, (1,), np.int64),
    }
)
NESTED = spaces.Dict(
    {
        "arm": spaces.Tuple([NUMBERS, spaces.Discrete(4, start=2)]),
        "at": spaces.MultiDiscrete([2, 3]),
    }
)
CAMERA = spaces.Dict({"eye": spaces.Box(0, 255, (19, 22, 3), np.uint8), "speed": UNIT})
KINDS = {
    "wide": (NUMBERS, MIXED, {"hidden": (43, 64)}),
    "nested": (NESTED, MIXED, {"frame_stack": 3, "layer_norm": True, "activation": "relu"}),
    "camera": (CAMERA, spaces.Discrete(5), {"frame_stack": 2, "activation": "swish"}),
    "board": (spaces.Box(0, 1, (2, 6, 7), np.int8), UNIT, {"image_encoder": "match3"}),
    "gru": (NESTED, MIXED, {"memory": "gru", "memory_size": 10, "separate_mask": True}),
    "lstm": (NUMBERS, UNIT, {"memory": "lstm", "memory_size": 12, "head": "squashed"}),
    "td3": (NUMBERS, spaces.Box(0, 5, (2, 2)), {"head": "bounded", "hidden": ()}),
}


def play_both(policy, header, observation_space, action_space, episodes=3):
    observation_space.seed(0)
    rng, branches = np.random.default_rng(0), policy._architecture.actions.branches
    size = len(flat(action_space.sample()))
    for _ in range(episodes):
        policy.reset(), header.reset()
        for _ in range(15):
            observation, mask = observation_space.sample(), None
            if policy._architecture.separate_mask:
                mask = np.concatenate([rng.permutation(count) != 1 for count in branches])
            fault, action = header.call("act", observation, mask, size)
            assert fault == 0
            assert action == pytest.approx(flat(policy.act(observation, mask=mask)), abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_header_plays_whole_episodes_as_its_policy_does(kind):
    *both, options = KINDS[kind]
    canter.export(policy := random_policy(*both, **options), "pilot.h")
    play_both(policy, Header("pilot.h"), *both)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_is_exported(activation):
    policy = random_policy(NUMBERS, NUMBERS, activation=activation)
    policy._weights["trunk.0.weight"] *= 8
    canter.export(policy, "pilot.onnx"), canter.export(policy, "pilot.h")
    play_both(policy, Header("pilot.h"), NUMBERS, NUMBERS, episodes=1)


def test_attention_and_goals_are_exported():
    def sensor(kind, *shape):
        return Leaf("box", shape, "float32", (-np.inf,), (np.inf,), kind)

    sensors = sensor("entities", 5, 3), sensor("goal", 2), sensor("vector", 4)
    plain = random_policy(UNIT, UNIT)._architecture
    architecture = replace(
        plain, observation_space=Group("tuple", (0, 1, 2), sensors), normalize_observations=False
    )
    policy = canter.Policy(
        architecture, architecture.init(np.random.default_rng(0), fan_in, fan_in)
    )
    canter.export(policy, "pilot.h")
    seen = spaces.Tuple([spaces.Box(-1, 1, leaf.shape) for leaf in sensors])
    play_both(policy, Header("pilot.h"), seen, UNIT, episodes=1)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "g++", "clang", "clang++"])
def test_several_headers_share_a_program_with_no_warning_and_no_undefined_behaviour(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"There is no {compiler}.")
    includes, calls = "", ""
    for name in ("gru", "camera", "lstm"):
        *both, options = KINDS[name]
        policy, macro = random_policy(*both, **options), name.upper()
        canter.export(policy, f"{name}.h", deterministic=False, outputs=["probabilities"])
        includes += f'#include "{name}.h"\n' * 2
        calls += f"""{{
            static {name}_state state;
            static float seen[{macro}_OBSERVATION_SIZE], action[{macro}_ACTION_SIZE];
            const float mask[] = {{1, 1, 1, 1, 1, 1, 1}}, readings[] = {{2, NAN, 3e38f, -INFINITY}};
            {name}_reset(&state, 1);
            for (int i = 0; i < 4; i++) {{
                seen[{5 * (name == "gru")}] = readings[i];
                if (({name}_act(&state, seen, mask, action) != 0) != (i > 0) && i != 2) return 1;
            }}
        }}"""
    Path("main.c").write_text(f"{includes}int main(void) {{ {calls} return 0; }}\n")
    language = ["-x", "c++", "-std=c++11"] if "++" in compiler else ["-std=c99"]
    checks = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    compiled(
        compiler,
        *language,
        *STRICT,
        "-Wno-double-promotion",
        "-O1",
        *checks,
        "main.c",
        "-o",
        "main",
        "-lm",
    )
    assert subprocess.run(["./main"], check=False).returncode == 0


# The part of -ffast-math that removes tests for NaN. The rest would change this whole process.
@pytest.mark.parametrize("flags", [(), ("-ffinite-math-only",)])
def test_a_fault_gives_a_valid_action_and_leaves_the_state_as_it_was(flags):
    actions = spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(2, 8, (1,))])
    options = {"memory": "gru", "frame_stack": 2, "normalize_observations": False}
    seen = spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)])
    policy = random_policy(seen, actions, separate_mask=True, activation="relu", **options)
    policy._weights["trunk.0.weight"] *= 100
    canter.export(policy, "pilot.h", deterministic=False)
    (header := Header("pilot.h", *flags)).reset()
    assert header.call("act", [0.5, 0.5, 1], [1, 1, 1], 2)[0] == 0
    before = header.state.copy()
    for observation, mask, fault, choice in (
        ([np.nan, 0, 0], [0, 1, 1], 1, 6),
        ([0, -np.inf, 0], [1, 1, 1], 1, 5),
        ([0, 0, 2], [1, 1, 1], 1, 5),
        ([0, 0, 0.5], [0, 0, 1], 1, 7),
        ([0, 0, 0], [0, 0, 0], 2, 5),
        ([0, 0, 0], [0, -np.inf, 0], 2, 6),
        ([0, 0, 0], [0.2, 0.3, 0.5], 2, 5),
        ([0, 0, 0], None, 2, 5),
        ([3e38, 3e38, 0], [1, 1, 1], 3, 5),
    ):
        found = header.call("act", observation, mask, 2)
        assert (found[0], found[1].tolist()) == (fault, [choice, 5])
        assert (header.state == before).all()


def test_a_mask_inside_the_observation_applies_and_so_does_one_beside_it():
    seen = spaces.Dict({"action_mask": spaces.MultiBinary(3), "x": UNIT})
    canter.export(random_policy(seen, spaces.Discrete(3), frame_stack=2), "pilot.h")
    (header := Header("pilot.h")).reset()
    for inside, beside, fault, choice in (
        ([0, 0, 1], None, 0, 2),
        ([0, 1, 0], None, 0, 1),
        ([1, 1, 0], [1, 0, 1], 0, 0),
        ([0, 1, 0], [1, 0, 1], 2, 0),
    ):
        assert header.call("act", [*inside, 0.5], beside) == (fault, [choice])


def test_samples_follow_the_probabilities_and_a_seed_repeats_them():
    actions = spaces.Tuple([spaces.Discrete(3), spaces.Box(-100, 100, (1,))])
    policy = random_policy(UNIT, actions)
    policy._weights["log_std"][:], policy._weights["head.weight"][:, 0] = -3, 0
    canter.export(policy, "pilot.h", deterministic=False, outputs="probabilities")
    header, (chances, (mean, std)) = Header("pilot.h"), policy.probabilities([0.3])

    def draws(seed, count):
        header.reset(seed)
        return np.array([header.call("act", [0.3], size=2)[1] for _ in range(count)])

    choices, amounts = draws(0, 5_000).T
    assert np.bincount(choices.astype(int)) / 5_000 == pytest.approx(chances, abs=0.02)
    assert (amounts.mean(), amounts.std()) == pytest.approx((*mean, *std), abs=0.2)
    assert (draws(7, 5) == draws(7, 5)).all() and (draws(7, 5) != draws(8, 5)).any()
    wanted = [*chances, *mean, *std]
    assert header.call("probabilities", [0.3], size=5)[1] == pytest.approx(wanted, rel=1e-4)


def test_readings_far_from_zero_must_be_given_as_doubles():
    plain = random_policy(spaces.Box(0, 2e9, (1,), np.float64), spaces.Box(-9, 9, (1,)))
    leaf = replace(plain._architecture.observation_space, offset=(1.7e9,))
    policy = canter.Policy(replace(plain._architecture, observation_space=leaf), plain._weights)
    canter.export(policy, "pilot.h")
    (header := Header("pilot.h")).reset()
    for reading in (1.7e9 + 0.25, 1.7e9 - 0.5):
        assert header.call("act_double", [reading])[1] == pytest.approx(
            policy.act([reading]), abs=1e-4
        )
    assert "pilot_act(" not in Path("pilot.h").read_text()  # Its floats would round them.


@pytest.mark.parametrize(
    ("stem", "name"),
    [("my pilot-2", "my_pilot_2"), ("3DBall", "policy_3DBall"), ("пилот", "policy"), ("t1", "t1")],
)
def test_users_names_stay_text(stem, name):
    keys = ["*/ int broken; /*", "a\n#error no", "??/", "end\\", "größe $name {0}"]
    space = spaces.Dict(dict.fromkeys(keys, UNIT))
    text = canter.export(random_policy(space, space), f"{stem}.h").read_text("ascii")
    assert f" {name}_act(" in text and text.index("*/") == text.index("*/\n#ifndef")
    compiled("gcc", "-std=c99", *STRICT, "-fsyntax-only", f"./{stem}.h")


def test_two_policies_of_one_name_clash_and_neither_is_skipped():
    for seed in (0, 1):
        canter.export(random_policy(UNIT, UNIT, seed=seed), f"{seed}/pilot.h")
    Path("main.c").write_text('#include "0/pilot.h"\n#include "1/pilot.h"\n')
    with pytest.raises(AssertionError, match="redefinition"):
        compiled("gcc", "-fsyntax-only", "main.c")


def test_only_a_header_that_canter_wrote_is_replaced():
    for seed in (0, 1):
        canter.export(random_policy(UNIT, UNIT, seed=seed), "pilot.h")
    Path("pilot.h").write_text("void fly(void);")
    with pytest.raises(canter.CanterError, match="Canter did not write"):
        canter.export(random_policy(UNIT, UNIT), "pilot.h")
    assert Path("pilot.h").read_text() == "void fly(void);"


def test_a_header_that_disagrees_is_not_written(monkeypatch):
    monkeypatch.setitem(body._ELEMENTWISE, "Sub", "{0} + {1}")
    with pytest.raises(canter.CanterError, match="does not act as the policy does"):
        canter.export(random_policy(NUMBERS, UNIT), "pilot.h")
    assert not list(Path().iterdir())


def test_the_command_says_whether_it_checked(trained_run, monkeypatch):
    words = ["export", str(trained_run.run_dir), "--out", "pilot.h", "--outputs", "value"]
    monkeypatch.setenv("CC", "false --cross")
    assert re.search(r"Compiled by \w+, it acts as", run_command(words).out)
    checked = Path("pilot.h").read_bytes()
    monkeypatch.setenv("PATH", "")
    with pytest.warns(UserWarning, match="No C compiler was found"):
        canter.export(trained_run.run_dir, "pilot.h", outputs=["value"])
    assert Path("pilot.h").read_bytes() == checked


@pytest.mark.parametrize(
    "actions", [spaces.Discrete(3, start=2**30), spaces.Box(1e9, 1e9 + 1, (1,), np.float64)]
)
def test_actions_that_a_float_cannot_hold_are_refused(actions):
    with pytest.raises(canter.CanterError, match="a C float cannot tell apart"):
        canter.export(random_policy(UNIT, actions), "pilot.h")
