import sys
from pathlib import Path

import gymnasium
import pytest
from support import Counter

from canter import CanterError
from canter.envs.adapters.gymnasium import time_limit_of
from canter.envs.source import find

MODULE = """
import gymnasium

def make(g=10.0):
    return gymnasium.make("Pendulum-v1", g=g)

gymnasium.register("{name}-v0", entry_point=make)
"""


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_file_factory_gets_options_and_can_be_found_from_elsewhere(monkeypatch):
    Path("my env é.py").write_text(MODULE.format(name="FromFile"))
    reference = find("my env é.py:make").reference
    monkeypatch.chdir("/")
    assert find(reference, {"g": 2.0}).make().unwrapped.g == 2.0


def test_a_module_gives_a_factory_or_an_id():
    Path("simulators").mkdir()
    Path("simulators/__init__.py").touch()
    Path("simulators/arm.py").write_text(MODULE.format(name="Arm"))
    assert find("simulators.arm:make").id is None
    source = find("simulators.arm:Arm-v0", {"g": 2.0})
    assert source.id == "Arm-v0" and source.make().unwrapped.g == 2.0


def test_only_a_callable_with_a_name_has_a_reference():
    assert find(lambda: Counter()).reference is None
    assert type(find(find(Counter).reference).make()).__name__ == "Counter"


@pytest.mark.parametrize("limit", [5, 300])
@pytest.mark.parametrize("env", ["Pendulum-v1", lambda: gymnasium.make("Pendulum-v1")])
def test_max_episode_steps_replaces_the_environments_own_limit(env, limit):
    copy = find(env, max_episode_steps=limit).make()
    copy.reset(seed=0)
    assert [copy.step([0.0])[3] for _ in range(limit)] == [False] * (limit - 1) + [True]
    assert time_limit_of(copy) == limit


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("cartpole-v1", {}, "Did you mean CartPole-v1"),
        ("LunarLander-v2", {}, "Did you mean LunarLander-v3"),
        ("missing.py:make", {}, "no file"),
        ("missing.module:make", {}, "no module called 'missing.module'"),
        ("env.py", {}, "env.py:make"),
        ("support:Conuter", {}, "Did you mean Counter"),
        ("Pendulum-v1", {"gravity": 1}, "'gravity'.*It takes render_mode, g"),
        (Counter(), {"length": 2}, "already made"),
        (7, {}, "The environment is 7, but Canter needs"),
        (lambda: None, {}, "returned NoneType"),
    ],
)
def test_mistakes_are_named(env, options, message):
    with pytest.raises(CanterError, match=message):
        find(env, options).make()


def test_a_factory_must_make_new_copies():
    only = Counter()
    source = find(lambda: only)
    source.make()
    with pytest.raises(CanterError, match="same environment twice"):
        source.make()
