import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, OneStep, random_policy

import canter
from canter import CanterError
from canter.policy.blocks.images import Convolution, convolve
from canter.policy.images import channels_come_last
from canter.runs.folder import RunFolder


def encoder_input(picture, **options):
    space = spaces.Box(0, 255, picture.shape, np.uint8)
    policy = random_policy(space, UNIT, normalize_observations=False, **options)
    (pixels,) = policy._architecture.read({}, (picture[None],)).images
    assert pixels.values.dtype == np.uint8
    return pixels.standardized(limited=False)[0]


def test_every_layout_gives_the_encoder_the_same_input():
    frames = np.random.default_rng(0).integers(256, size=(2, 12, 16, 3), dtype=np.uint8)
    last = np.concatenate(list(frames), axis=-1)
    for picture in (frames, frames.transpose(0, 3, 1, 2), last, last.transpose(2, 0, 1)):
        assert encoder_input(picture) == pytest.approx(last / 255, abs=1e-6)
    assert encoder_input(last[..., 0]) == pytest.approx(last[..., :1] / 255, abs=1e-6)


def test_an_ambiguous_shape_needs_a_setting():
    cube = np.random.default_rng(0).integers(256, size=(8, 8, 8), dtype=np.uint8)
    with pytest.raises(CanterError, match="--image-layout"):
        encoder_input(cube)
    first = encoder_input(cube.transpose(2, 0, 1), image_layout="channels_first")
    assert (first == encoder_input(cube, image_layout="channels_last")).all()


@pytest.mark.parametrize(
    ("space", "reading"),
    [
        (spaces.Box(-np.inf, np.inf, (20, 6)), "a table of 20 x 6 numbers"),
        (spaces.Box(-np.inf, np.inf, (5, 5)), "a table"),
        (spaces.Box(0, 1, (60, 16)), "a table"),
        (spaces.Box(0, 100, (20, 6), np.int64), "a table"),
        (spaces.Box(-np.inf, np.inf, (30, 20, 5)), "a table"),
        (spaces.Box(-np.inf, np.inf, (100, 40)), "a table"),
        (spaces.Box(-np.inf, np.inf, (8, 8, 8)), "a table"),
        (spaces.Box(-1, 1, (4, 30, 6)), "a table"),
        (spaces.Box(0, 10**6, (20, 6), np.int64), "a table"),
        (spaces.Box(0, np.tile(np.uint8([1, 9, 9, 99, 255]), (5, 1)), dtype=np.uint8), "a table"),
        (spaces.Box(0, 255, (5, 5), np.uint8), "an image of 5 x 5 (1 channel)"),
        (spaces.Box(-1, 1, (6, 7), np.int8), "an image"),
        (spaces.MultiBinary((10, 10, 4)), "an image of 10 x 10 (4 channels, last)"),
        (spaces.Box(0, 1, (10, 10, 4)), "an image"),
        (spaces.Box(0, 1, (24, 32)), "an image"),
        (spaces.Box(0, 1, (40, 200, 3)), "an image"),
        (spaces.Box(0, np.inf, (48, 48)), "an image"),
        (spaces.Box(-np.inf, np.inf, (3, 24, 32)), "an image of 24 x 32 (3 channels, first)"),
    ],
    ids=str,
)
def test_tables_and_images_are_told_apart(space, reading):
    def read(**options):
        policy = random_policy(space, UNIT, **options)
        return policy._architecture.readings()["observation"]

    assert read().startswith(reading)
    assert read(image_layout="channels_last").startswith("an image")
    assert read(image_layout="flat").startswith("a table")


@pytest.mark.slow
def test_a_run_says_and_records_that_it_reads_a_table(no_plots, capsys):
    def make():
        return OneStep(spaces.Box(-np.inf, np.inf, (20, 6)), UNIT, lambda *_: 0)

    run = canter.train(make, algo="a2c", hidden=[4], steps=64, eval_every=0, final_episodes=1)
    assert "The observation is read as a table of 20 x 6 numbers." in capsys.readouterr().err
    folder = RunFolder.open(run.run_dir)
    assert folder.read_config()["image_layout"] == "flat"
    assert "table" in folder.record["observations"]["default"]["observation"]
    assert run.policy._weights["observation.scale"].shape == (120,)


@pytest.mark.parametrize("shape", [(100,), (4, 17), (3, 3, 2), (4, 4, 30)])
def test_small_arrays_are_no_images(shape):
    assert channels_come_last(shape, "auto") is None


@pytest.mark.parametrize(
    "layer",
    [Convolution(5, 8, 4), Convolution(5, 4, 2), Convolution(5, 3, 1), Convolution(1, 3, 1)],
)
def test_the_matrix_product_against_a_real_convolution(layer):
    rng, (filters, kernel, stride) = np.random.default_rng(0), layer
    values = rng.normal(size=(2, 13, 16, 3)).astype(np.float32)
    weight = rng.normal(size=(kernel, kernel, 3, filters)).astype(np.float32)
    margins, layout = [(0, -13 % stride), (0, 0)], ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(
        values, weight, (stride,) * 2, margins, None, None, layout
    )
    blocks = weight.reshape(kernel // stride, stride, kernel // stride, stride, 3, filters)
    own = convolve(values, blocks.transpose(0, 2, 1, 3, 4, 5).reshape(-1, filters), layer)
    np.testing.assert_allclose(own, expected, atol=1e-4)


def test_atari_gets_the_nature_network():
    policy = random_policy(spaces.Box(0, 255, (84, 84), np.uint8), UNIT, frame_stack=4)
    shapes = [array.shape for name, array in policy._weights.items() if "image0." in name]
    assert shapes[:8:2] == [(8 * 8 * 4, 32), (4 * 4 * 32, 64), (3 * 3 * 64, 64), (3136, 512)]


def test_a_policy_keeps_each_agents_frames_until_it_is_reset():
    policy = random_policy(UNIT, spaces.Box(-np.inf, np.inf, (1,)), frame_stack=3)

    def on(*frames):
        return pytest.approx(policy.act(np.float32(frames)[:, None]), abs=1e-6)

    assert policy.act([1]) == on(1, 1, 1) != on(1, 1, 2)
    assert policy.act([5], agent_id=1) == on(5, 5, 5)
    assert policy.act([2]) == on(1, 1, 2)
    assert policy.act([3]) == on(1, 2, 3)
    policy.reset(agent_id=0)
    assert list(policy.act_batch([[4], [6]])) == [on(4, 4, 4), on(5, 5, 6)]
    policy.reset()
    assert policy.act([7], agent_id=1) == on(7, 7, 7)
