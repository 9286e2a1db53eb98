"""All that a Minari dataset holds or declares is used, or checked."""

import json
import re
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from minari.data_collector import EpisodeBuffer
from support import behavior_of, random_policy

from canter import CanterError
from canter.demonstrations import memory
from canter.demonstrations.reading import read_demonstrations

pytestmark = pytest.mark.filterwarnings("ignore")
NUMBER, TWO = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)
GRID = spaces.Box(0, 255, (32, 32), np.uint8)
MASKS, CODES = np.int8([[1, 0], [1, 1], [0, 1]]), np.uint8([np.eye(32)] * 3)
METADATA = Path("sets/a-v0/data/metadata.json")


@pytest.fixture(autouse=True)
def own_datasets(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))


@pytest.fixture(params=["hdf5", "arrow", "parquet"])
def form(request):
    if request.param != "hdf5":
        pytest.importorskip("pyarrow")
    return request.param


def save(form="hdf5", observed=NUMBER, acted=TWO, name="a-v0", jpeg=True, env=None, **changes):
    """Two episodes of two steps, with neither end flag."""
    arrays = {"observations": np.float32([[1], [2], [3]]), "actions": np.int64([0, 1])}
    arrays |= {"rewards": [1, 2], "terminations": [False] * 2, "truncations": [False] * 2}
    minari.create_dataset_from_buffers(
        name,
        [EpisodeBuffer(**arrays | changes)] * 2,
        env=env,
        observation_space=observed,
        action_space=acted,
        data_format=form,
        jpeg_encoding=jpeg,
    )


def restate(**changes):
    stated = json.loads(METADATA.read_text()) | changes
    METADATA.write_text(json.dumps({key: own for key, own in stated.items() if own is not None}))


def read(observed=NUMBER, acted=TWO, name="a-v0", masked=False, spec=None):
    behavior = behavior_of(observed, acted)._replace(separate_mask=masked)
    architecture = random_policy(observed, acted, separate_mask=masked)._architecture
    return read_demonstrations(name, behavior, architecture, pytest.fail, spec)


def test_a_dataset_is_found_by_its_id_and_a_namespace_lists_its_datasets(form):
    save(form, name="mine/a-v0")
    steps, is_whole, _ = read(name="mine/a-v0")
    assert steps.truncated.tolist() == [0, 1, 0, 1] and is_whole.all()
    assert steps.reward.tolist() == [1, 2, 1, 2]
    with pytest.raises(CanterError, match="Give one of them: a-v0"):
        read(name="sets/mine")


def test_a_cut_inside_an_episode_is_kept():
    save(truncations=[True, False])
    steps, is_whole, _ = read()
    assert steps.truncated.all() and is_whole.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("infos", [{"action_mask": MASKS}, {"rules": {"action_masks": MASKS}}])
def test_masks_come_from_the_infos_with_the_last_one(form, infos):
    save(form, infos=infos)
    steps, is_whole, _ = read(masked=True)
    assert steps.observation[1].tolist() == [[1, 0], [1, 1]] * 2
    assert steps.next_observation[1].tolist() == [[1, 1], [0, 1]] * 2 and is_whole.all()
    with pytest.raises(CanterError, match="the environment does not mask"):
        read()


def test_masks_may_be_nested_as_the_action_is(form):
    acted, chosen = spaces.Dict(b=spaces.Tuple([TWO, TWO]), a=TWO), np.int64([0, 1])
    infos = {"action_mask": {"b": (np.ones_like(MASKS), MASKS)}}
    save(form, acted=acted, actions={"b": (chosen, chosen), "a": chosen}, infos=infos)
    assert read(acted=acted, masked=True).steps.observation[1][0].tolist() == [1, 1, 1, 1, 1, 0]


def test_masks_that_are_missing_or_could_belong_to_either_observation_are_refused():
    save()
    with pytest.raises(CanterError, match="record_infos=True"):
        read(masked=True)
    save(name="b-v0", infos={"action_mask": MASKS[1:]})
    with pytest.raises(CanterError, match=r"Episode 0.*from the reset on"):
        read(name="b-v0", masked=True)


@pytest.mark.parametrize("changes", [{}, {"jpeg_encoding": None}])
@pytest.mark.parametrize("jpeg", [True, False])
def test_pictures_are_read_exactly_or_refused(form, jpeg, changes):
    observed = spaces.Dict(map=spaces.Tuple([GRID]))
    save(form, observed, jpeg=jpeg, observations={"map": (CODES,)})
    restate(**changes)
    if jpeg:
        with pytest.raises(CanterError, match=r"\['map'\]\[0\] as JPEG.*jpeg_encoding=False"):
            read(observed)
    else:
        assert (read(observed).steps.observation[0] == np.eye(32)).all()


def test_an_ignored_key_may_be_a_jpeg(form):
    numbers = np.float32([[1], [2], [3]])
    save(form, spaces.Dict(map=GRID, x=NUMBER), observations={"map": CODES, "x": numbers})
    behavior = behavior_of(observed := spaces.Dict(x=NUMBER), TWO)
    with pytest.raises(CanterError, match="declares its observation as"):
        read(observed)
    space = type(own := behavior.observation_space)(own.kind, own.keys, own.parts, ("map",))
    architecture = random_policy(observed, TWO)._architecture
    behavior = behavior._replace(observation_space=space)
    steps, *_ = read_demonstrations("a-v0", behavior, architecture, pytest.fail)
    assert steps.observation[0].ravel().tolist() == [1, 2, 1, 2]


def test_the_docs_copy_of_a_camera_s_dataset_can_be_read():
    save(observed=GRID, name="camera-v0", observations=np.full((3, 32, 32), 200, np.uint8))
    page = (Path(__file__).parents[2] / "docs/reference/data-formats.md").read_text(
        encoding="utf-8"
    )
    exec(re.findall(r"```python\n(import minari.*?)```", page, re.DOTALL)[0], {})
    assert (read(GRID, name="camera-v1").steps.observation[0] == 200).all()


@pytest.mark.parametrize(
    "other",
    [
        {"observed": spaces.Box(-90, 90, (1,))},
        {"observed": spaces.Box(-np.inf, np.inf, (1,))},
        {"observed": spaces.Discrete(9)},
        {"acted": spaces.Discrete(3)},
        {"acted": spaces.Discrete(3, start=-1)},
    ],
)
def test_other_spaces_are_refused_though_the_values_would_fit(other):
    save()
    read(spaces.Box(-9, 9, (1,), np.float64))
    with pytest.raises(CanterError, match="The dataset declares its"):
        read(**other)


def test_another_task_is_refused_and_what_the_dataset_names_is_not_imported():
    def pendulum(**options):
        return gymnasium.make("Pendulum-v1", **options)

    save(env=wrappers.RecordEpisodeStatistics(pendulum(g=10.0, render_mode="rgb_array")))
    read(spec=pendulum(max_episode_steps=7).spec)
    for env, cause in (
        (pendulum(g=2), "its g was 10.0, and here it is 2"),
        (gymnasium.make("CartPole-v1"), "recorded in Pendulum-v1, and this is CartPole-v1"),
        (wrappers.ClipReward(pendulum(), -1, 0), "were none, and here they are ClipReward"),
    ):
        with pytest.raises(CanterError, match=cause):
            read(spec=env.spec)
    restate(eval_env_spec=pendulum(g=2).spec.to_json())
    read(spec=pendulum(g=2).spec)
    stated = json.loads(pendulum().spec.to_json()) | {"entry_point": "no_such_module:Env"}
    restate(env_spec=json.dumps(stated), eval_env_spec=None)
    read(spec=pendulum().spec)


@pytest.mark.parametrize("changes", [{"total_episodes": 1}, {"total_steps": 2}])
def test_totals_that_are_not_those_of_the_files_are_refused(form, changes):
    save(form)
    restate(**changes)
    with pytest.raises(CanterError, match="but holds 2 and 4"):
        read()


def test_infos_count_towards_the_limit(form, monkeypatch):
    save(form, infos={"state": np.zeros((3, 100_000))})
    monkeypatch.setattr(memory, "MOST_BYTES", 2_000_000)
    with pytest.raises(CanterError, match="the limit is"):
        read()


def test_each_file_that_is_cut_short_gives_an_ordinary_error(form):
    save(form)
    for file in (METADATA, *METADATA.parent.rglob(f"*.{form}")):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(CanterError, match="Copy it again"):
            read()
        file.write_bytes(whole)
