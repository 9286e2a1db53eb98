"""Values, masks, files and memory, whatever the format."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import behavior_of, random_policy

from canter import CanterError
from canter.demonstrations import memory
from canter.demonstrations.reading import files_in, read_demonstrations, read_recording

NUMBER, PUSH, THREE = spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,)), spaces.Discrete(3, start=1)
STEPS = {"observations": [1, 2, 3, 4], "actions": [1, 1, 1, 1]}
MASKS = [[1, 0, 0], [1, 1, 0], [1, 0, 1], [1, 1, 1]]


def read(observed=NUMBER, acted=PUSH, masked=False, warn=pytest.fail, path="a.npz", **options):
    behavior = behavior_of(observed, acted)._replace(separate_mask=masked)
    architecture = random_policy(observed, acted, separate_mask=masked, **options)._architecture
    return read_demonstrations(path, behavior, architecture, warn)


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (NUMBER, np.inf),
        (spaces.Box(-np.inf, np.inf, (1,), np.float64), 1e39),
        (spaces.Box(0, 255, (1,), np.uint8), 256),
        (spaces.Box(0, 9, (1,), np.int64), 1.5),
        (spaces.Box(0, 127, (1,), np.int8), 130),
        (spaces.MultiBinary(1), 0.5),
        (THREE, 0),
        (THREE, 2**32 + 1),
    ],
)
@pytest.mark.parametrize(("name", "role"), [("observations", "observed"), ("actions", "acted")])
def test_a_value_that_its_space_cannot_hold_is_refused(space, value, name, role):
    np.savez("a.npz", **STEPS | {name: [1, 1, value, 1]})
    with pytest.raises(CanterError, match="in row 2"):
        read(**{role: space})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": [0] * 4}, "Did you mean rewards"),
        ({"terminations": [0] * 4, "timeouts": [0, 1, 0, 0]}, "ends of episodes with timeouts"),
        ({"action_masks": MASKS}, "action_masks, which Canter does not read"),
        ({"observations": [1, 2, 3, 255]}, "from 1 to 255, far outside"),
        ({"next_observations": [20, 30, 40, 50]}, "next observation runs from 20 to 50"),
    ],
)
def test_strange_arrays_and_other_units_are_refused(changes, message):
    np.savez("a.npz", **STEPS | changes)
    with pytest.raises(CanterError, match=message):
        read()


def test_noise_is_clipped_but_actions_in_other_units_are_refused():
    noise, seen = np.random.default_rng(0).normal(0, 0.7, 1000), np.zeros(1000)
    np.savez("a.npz", observations=seen, actions=noise)
    sample = read(warn=(warnings := []).append).steps.sample
    assert np.allclose(sample.ravel(), noise.clip(-1, 1)) and "clipped" in warnings[0]
    for actions in (np.linspace(-1.5, 1.5, 1000), noise.clip(-1.2, 1.2), np.r_[seen[1:], 90]):
        np.savez("a.npz", observations=seen, actions=actions)
        with pytest.raises(CanterError, match="outside its bounds of -1 to 1"):
            read()


def test_wide_numbers_keep_their_digits_until_a_policy_takes_them():
    wide = spaces.Box(0, np.inf, (1,), np.float64)
    np.savez("a.npz", **STEPS | {"observations": 1e9 + np.arange(4)})
    steps = read_recording("a.npz", behavior_of(wide, PUSH), 1, pytest.fail)
    assert (steps.observation[0].ravel() - 1e9).tolist() == [0, 1, 2, 3]
    assert read(wide).steps.observation[0].dtype == np.float32


def test_an_episode_ends_where_the_next_row_is_not_what_a_step_led_to():
    np.savez("a.npz", **STEPS, next_observations=[2, 7, 4, 5])
    assert read().steps.truncated.tolist() == [False, True, False, True]


def test_replay_gets_no_step_whose_next_mask_is_unknown():
    arrays = STEPS | {"next_observations": [2, 3, 4, 5], "rewards": [0] * 4, "action_masks": MASKS}
    arrays |= {"truncations": [0, 1, 0, 0], "terminations": [0, 0, 0, 1]}
    np.savez("a.npz", **arrays)
    steps, is_whole, _ = read(acted=THREE, masked=True)
    assert is_whole.tolist() == [True, False, True, True]
    assert steps.next_observation[1][0].tolist() == [1, 1, 0]
    np.savez("a.npz", **arrays, next_action_masks=[MASKS[1], [0, 1, 0], MASKS[3], [0, 0, 0]])
    steps, is_whole, _ = read(acted=THREE, masked=True)
    assert is_whole.all() and steps.next_observation[1][1::2].tolist() == [[0, 1, 0], [1, 1, 1]]


def test_masks_are_neither_made_up_nor_dropped():
    np.savez("a.npz", **STEPS)
    with pytest.raises(CanterError, match="has action masks, and they have none"):
        read(acted=THREE, masked=True)
    np.savez("a.npz", **STEPS, action_masks=MASKS)
    with pytest.raises(CanterError, match="the environment does not mask"):
        read(acted=THREE)
    np.savez("a.npz", **STEPS, action_masks=np.ones((4, 3)))
    assert len(read(acted=THREE).steps.observation) == 1
    np.savez("a.npz", **STEPS | {"actions": [1, 2, 2, 3]}, action_masks=MASKS)
    with pytest.raises(CanterError, match="Step 2 has an action that its mask forbids"):
        read(acted=THREE, masked=True)


def test_a_user_s_own_metadata_does_not_make_a_folder_a_dataset():
    Path("data").mkdir()
    for name in ("metadata.json", "data/metadata.json"):
        Path(name).write_text('{"total_steps": 4}')
    np.savez("a.npz", **STEPS)
    assert read(path=".").steps.observation[0].ravel().tolist() == [1, 2, 3, 4]


def test_recordings_in_folders_within_the_folder_are_not_passed_over_in_silence():
    for folder in ("monday/late", "notes", ".trash"):
        Path(folder).mkdir(parents=True)
    for name in ("a.npz", "monday/late/b.npz", ".trash/c.npz"):
        np.savez(name, **STEPS)
    Path("notes/day.txt").write_text("Windy.")
    said = []
    assert len(read(path=".", warn=said.append).steps.observation[0]) == 4
    assert len(said) == 1 and "not those in monday." in said[0]


@pytest.mark.parametrize("location", ["~nobody-at-all/a", "a" * 5000, "a\0b", "some/thing-v0"])
def test_a_path_that_leads_nowhere_is_an_ordinary_error(location):
    with pytest.raises(CanterError, match="demonstrations at"):
        files_in(location)


def test_a_garbled_file_is_refused_or_gives_the_same_steps():
    np.savez("whole.npz", **STEPS, rewards=[5, 6, 7, 8])
    whole = Path("whole.npz").read_bytes()
    behavior = behavior_of(NUMBER, PUSH)
    for place in range(0, len(whole), 3):
        Path("a.npz").write_bytes(whole[:place] + bytes([whole[place] ^ 5]) + whole[place + 1 :])
        try:
            steps = read_recording("a.npz", behavior, 1, pytest.fail)
        except CanterError:
            continue
        assert steps.observation[0].ravel().tolist() == [1, 2, 3, 4], place
        assert steps.reward.tolist() == [5, 6, 7, 8], place


@pytest.mark.parametrize(
    ("kind", "acted", "options"),
    [
        (np.float32, THREE, {}),
        (np.float64, THREE, {}),
        (np.int8, THREE, {}),
        (np.float32, THREE, {"frame_stack": 8}),
        (np.float32, THREE, {"memory": "gru", "memory_size": 256}),
        (np.float32, spaces.Discrete(900), {"masked": True}),
        (np.float32, spaces.Box(-1, 1, (300,)), {}),
    ],
)
def test_the_limit_counts_all_that_is_allocated_before_it_is(kind, acted, options, monkeypatch):
    observed, rows = spaces.Box(-9, 9, (64,)), 6000
    arrays = {"observations": np.ones((rows, 64), kind), "actions": np.ones((rows, *acted.shape))}
    arrays |= {"action_masks": np.ones((rows, 900), bool)} if "masked" in options else {}
    for name in ("a.npz", "b.npz"):
        np.savez(name, **arrays)
    tracemalloc.start()
    try:
        read(observed, acted, path=".", **options)
        peak = tracemalloc.get_traced_memory()[1]
        monkeypatch.setattr(memory, "MOST_BYTES", int(0.95 * peak))
        with pytest.raises(CanterError, match="the limit is"):
            read(observed, acted, path=".", **options)
        monkeypatch.setattr(memory, "MOST_BYTES", 5 * peak)
        read(observed, acted, path=".", **options)
        monkeypatch.setattr(memory, "MOST_BYTES", 1000)
        tracemalloc.reset_peak()
        with pytest.raises(CanterError, match="the limit is"):
            read(observed, acted, path=".", **options)
        assert tracemalloc.get_traced_memory()[1] < peak / 3
    finally:
        tracemalloc.stop()
