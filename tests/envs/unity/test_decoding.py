"""Messages are written with the stand-in's classes, which share nothing with Canter's."""

import io
import struct
from contextlib import suppress
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from standin.messages import Envelope, Observation
from standin.side_channels import frame
from unity_support import DATA, needs_data

from canter import CanterError
from canter.envs.unity import messages, side_channels
from canter.envs.unity.agents import ActionSpec, AgentTable, Team
from canter.envs.unity.sensors import Sensor
from canter.envs.unity.side_channels import Sampler

floats = st.floats(-1e6, 1e6, width=32)


def decoded(version="3.0.0", order="auto", **fields):
    sent = Observation(**fields).SerializeToString()
    observation = messages.CLASSES["Observation"].FromString(sent)
    return Sensor.describe(observation, version, order).read([observation])[0]


def pngs(planes):
    files = io.BytesIO()
    for start in range(0, len(planes), 3):
        colors = np.ascontiguousarray(planes[start : start + 3].transpose(1, 2, 0))
        Image.fromarray(colors).save(files, "PNG", compress_level=0)
    return {"compression_type": 1, "compressed_data": files.getvalue()}


PICTURE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
LAST = PICTURE.transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("version", "order", "shape", "properties", "data"),
    [
        ("1.0.8", "auto", LAST.shape, [], LAST),
        ("2.3.0-exp.3", "auto", LAST.shape, [2, 2, 1], LAST),
        ("3.0.0-exp.1", "auto", PICTURE.shape, [1, 2, 2], LAST),
        ("3.0.0", "auto", PICTURE.shape, [0, 0, 0], LAST),
        ("4.0.0", "auto", PICTURE.shape, [1, 2, 2], LAST),
        ("4.0.0", "channels_first", PICTURE.shape, [1, 2, 2], PICTURE),
        ("4.0.1", "auto", PICTURE.shape, [1, 2, 2], PICTURE),
        ("10.0.0", "auto", PICTURE.shape, [], PICTURE),
        ("4.1.0", "channels_last", PICTURE.shape, [1, 2, 2], LAST),
    ],
)
def test_float_images_come_out_channels_first(version, order, shape, properties, data):
    fields = {"dimension_properties": properties, "float_data": {"data": data.ravel()}}
    np.testing.assert_array_equal(decoded(version, order, shape=shape, **fields), PICTURE)


@pytest.mark.parametrize(
    ("channels", "mapping", "expected"),
    [
        (1, [], [10]),
        (3, [], [0, 10, 20]),
        (4, [], [0, 10, 20, 30]),
        (2, [0, 0, 0, 1, 1, 1], [10, 40]),
        (8, [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1], [0, 10, 20, 30, 60, 70, 80, 90]),
    ],
)
def test_png_planes_are_mapped_to_channels(channels, mapping, expected):
    count = len(mapping) or -(-channels // 3) * 3
    planes = np.broadcast_to(10 * np.arange(count, dtype=np.uint8)[:, None, None], (count, 5, 7))
    picture = decoded(shape=[channels, 5, 7], compressed_channel_mapping=mapping, **pngs(planes))
    assert picture.shape == (channels, 5, 7) and picture[:, 4, 6].tolist() == expected


@pytest.mark.parametrize(
    ("files", "mapping", "expected"),
    [
        ([(1, 2, 3, 4)], [], [1, 2, 3, 4]),
        ([(1, 2, 3, 4)], [3, 2, 1, 0], [4, 3, 2, 1]),
        ([(1, 2, 3, 4), (5, 6, 7, 8)], [], [1, 2, 3, 4, 5, 6, 7]),
        ([(1, 2, 3, 255), (4, 5, 6, 255)], [], [1, 2, 3, 4, 5, 6]),
        ([(1, 2, 3, 255)], [], [2]),
        ([(1, 2, 3, 255)], [0, 0, 0], [2]),
        ([(1, 2)], [], [1, 2]),
        ([(1,), (2,)], [], [1, 2]),
        ([(1,), (2,)], [0, 0, 0, 1, 1, 1], [1, 2]),
        ([(7,)], [], [7]),
        ([(0x1234,)], [], [0x12]),
    ],
)
def test_a_custom_sensor_may_send_alpha_or_grey(files, mapping, expected):
    data = io.BytesIO()
    for pixel in files:
        pixels = np.full((5, 7, len(pixel)), pixel, np.uint8 if max(pixel) < 256 else np.uint16)
        Image.fromarray(pixels.squeeze()).save(data, "PNG")
    fields = {"compression_type": 1, "compressed_data": data.getvalue()}
    picture = decoded(shape=[len(expected), 5, 7], compressed_channel_mapping=mapping, **fields)
    assert picture[:, 4, 6].tolist() == expected


@given(arrays(np.uint8, st.tuples(st.sampled_from([3, 6]), st.integers(1, 5), st.integers(7, 9))))
def test_any_png_reads_back_in_either_layout_even_with_iend_among_its_pixels(planes):
    planes[:3, 0, :2] = np.frombuffer(b"IEND\xaeB", np.uint8).reshape(2, 3).T
    for shape in (planes.shape, planes.transpose(1, 2, 0).shape):
        np.testing.assert_array_equal(decoded("", shape=shape, **pngs(planes)), planes)


entries = st.fixed_dictionaries(
    {
        "id": st.integers(-1, 3),
        "done": st.booleans(),
        "max_step_reached": st.booleans(),
        "reward": floats,
        "group_reward": floats,
        "action_mask": st.sampled_from([[], [True, False, False], [False, False, True]]),
        "seen": st.lists(floats, min_size=2, max_size=2),
    }
)


def request(agents):
    infos = [
        {key: value for key, value in agent.items() if key != "seen"}
        | {"observations": [{"shape": [2], "float_data": {"data": agent["seen"]}}]}
        for agent in agents
    ]
    step = {"agent_infos": [{"key": "A?team=0", "value": {"value": infos}}]}
    return Envelope(header={"status": 200}, unity_output={"rl_output": step}).SerializeToString()


def new_roster():
    first = messages.CLASSES["Observation"](shape=[2])
    return AgentTable("A", ActionSpec(0, (3,)), [Sensor.describe(first, "3.0.0", "auto")], print)


def read(table, data):
    teams = messages.parse(data).output.step.teams
    return table.read([Team(0, team.key, team.value.agents) for team in teams])


@given(
    st.lists(st.lists(entries, unique_by=lambda e: (e["id"], e["done"]), min_size=1), max_size=6)
)
def test_any_requests_pair_each_action_with_its_own_outcome(requests):
    table, number_of = new_roster(), {}
    for agents in requests:
        outcomes, asking, *_ = read(table, request(agents))
        expected = []
        for agent in sorted(agents, key=lambda agent: not agent["done"]):
            if agent["id"] in number_of:
                cut = agent["done"] and agent["max_step_reached"]
                reward = agent["reward"] + agent["group_reward"]
                expected.append(
                    (number_of.pop(agent["id"]), reward, agent["seen"], agent["done"] ^ cut, cut)
                )
        columns = [*outcomes[:2], outcomes.next_observation[0], *outcomes[3:5]] if outcomes else []
        assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected

        deciding = [agent for agent in agents if not agent["done"]]
        assert (asking is None) == (not deciding)
        for row, agent in enumerate(deciding):
            number_of[agent["id"]] = asking.agents[row]
            assert asking.observation[0][row].tolist() == agent["seen"]
            assert (~asking.observation[1][row]).tolist() == (agent["action_mask"] or [False] * 3)
        assert len(set(number_of.values())) == len(number_of)


@settings(max_examples=300)
@given(
    st.lists(entries, min_size=1, max_size=3),
    st.floats(0, 1),
    st.integers(0, 5),
    st.binary(max_size=5),
)
def test_a_damaged_request_is_read_or_refused_clearly(agents, place, removed, inserted):
    data = request(agents)
    at = int(place * len(data))
    with suppress(CanterError):
        step = read(new_roster(), data[:at] + inserted + data[at + removed :])
        for part in filter(None, step):
            assert np.isfinite(part[-1 if part is step.requests else 2][0]).all()


@settings(max_examples=200)
@given(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9))
def test_a_damaged_png_is_read_or_refused_clearly(place, removed, inserted):
    data = pngs(np.ones((6, 5, 5), np.uint8))["compressed_data"]
    at = int(place * len(data))
    damaged = data[:at] + inserted + data[at + removed :]
    with suppress(CanterError):
        picture = decoded(shape=[6, 5, 5], compression_type=1, compressed_data=damaged)
        assert picture.size == 150


@given(st.lists(st.tuples(st.text(st.characters(max_codepoint=127)), floats, st.integers(0, 3))))
def test_statistics_read_back_and_any_cut_is_noticed(sent):
    channel, names = (
        UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520"),
        ["mean", "latest", "sum", "histogram"],
    )
    data = b"".join(
        frame(channel, struct.pack("<i", len(tag)) + tag.encode() + struct.pack("<fi", value, code))
        for tag, value, code in sent
    )
    frames = list(side_channels.read_frames(data))
    assert {own for own, _ in frames} <= {side_channels.STATISTICS}
    statistics = [side_channels.read_statistic(payload) for _, payload in frames]
    assert statistics == [(tag, value, names[code]) for tag, value, code in sent]
    for cut in range(1, 32 if sent else 0):
        with pytest.raises(CanterError, match="cut short"):
            list(side_channels.read_frames(data[:-cut]))


@settings(max_examples=300)
@given(st.binary(max_size=40), st.integers(-2, 42))
def test_any_side_channel_bytes_are_read_or_refused_clearly(payload, length):
    data = side_channels.STATISTICS + struct.pack("<i", length) + payload
    with suppress(CanterError):
        for _, own in side_channels.read_frames(data):
            assert own in payload and side_channels.read_statistic(own).tag is not None


def test_frames_match_the_documented_bytes():
    data = side_channels.parameter_frames({"g": Sampler("multirangeuniform", (1, 2), 7)})
    expected = "1e894c53 0f81 ea11 a9d0822485860400 1d000000"  # The channel and the length.
    expected += " 01000000 67 01000000 07000000 02000000 02000000 0000803f 00000040"
    assert data == bytes.fromhex(expected)


def test_a_whole_masked_branch_is_lifted_with_a_warning(capsys):
    agent = {"id": 1, "seen": [0, 0], "action_mask": [True] * 3}
    assert read(new_roster(), request([agent])).requests.observation[1].all()
    assert "masked a whole branch" in capsys.readouterr().out


def records(data, position):
    while True:
        length = shift = 0
        while True:
            length, shift, position = (
                length | (data[position] & 127) << shift,
                shift + 7,
                position + 1,
            )
            if data[position - 1] < 128:
                break
        yield data[position : position + length]
        position += length


@needs_data
@pytest.mark.parametrize(
    ("file", "count", "ends", "cuts", "total", "shapes", "spec", "masked"),
    [
        ("Expert3DBall", 549, 0, 0, 54.8, [(8,)], (2, ()), 0),
        ("test", 2144, 21, 21, 213.4, [(8,)], (2, ()), 0),
        ("ExpertBasic", 73, 10, 0, 9.28, [(20,)], (0, (3,)), 0),
        ("ExpertPyramid", 1751, 9, 0, 16.264, [(56,)] * 3 + [(4,)], (0, (5,)), 0),
        ("ExpertGridWorld", 53, 13, 0, 12.74, [(3, 64, 84)], (0, (5,)), 14),
        ("testdcvis", 38, 0, 0, 0, [(3, 84, 84), (0,)], (0, (3, 3, 3, 2)), 0),
        ("testhybridvis", 25, 0, 0, 4.0, [(3, 84, 84), (1,)], (3, (2,)), 0),
    ],
)
def test_unitys_own_recordings(file, count, ends, cuts, total, shapes, spec, masked):
    found = records((DATA / "demos" / f"{file}.demo").read_bytes(), 33)
    assert ActionSpec.of(messages.CLASSES["Brain"].FromString(next(found))) == spec
    # A record's first field is its AgentInfo, as in a list of those.
    agents = [
        messages.CLASSES["AgentInfos"].FromString(next(found)).agents[0] for _ in range(count)
    ]
    sensors = [Sensor.describe(each, "", "auto") for each in agents[0].observations]
    for index, (sensor, shape) in enumerate(zip(sensors, shapes, strict=True)):
        values = sensor.read([agent.observations[index] for agent in agents])
        assert values.shape == (count, *shape)
        if len(shape) == 3:  # Neighbouring pixels are alike only if the axes are right.
            pixels = values / values.max()
            assert np.abs(np.diff(pixels, axis=3)).mean() < pixels.std() / 4
    assert sum(agent.reward for agent in agents) == pytest.approx(total, abs=2e-3)
    assert sum(any(agent.action_mask) for agent in agents) == masked

    table = AgentTable(file, ActionSpec(*spec), sensors, print)
    steps = [table.read([Team(0, file, [agent])]).outcomes for agent in agents]
    outcomes = [step for step in steps if step]
    assert sum(step.terminated[0] + 0 + step.truncated[0] for step in outcomes) == ends
    assert sum(step.truncated[0] for step in outcomes) == cuts


@pytest.mark.parametrize(("is_goal", "kinds"), [(0, {"image"}), (1, {"image", "goal"})])
def test_a_camera_that_shows_the_goal_counts_as_a_goal_signal(is_goal, kinds):
    sent = Observation(name="Eye", shape=[3, 8, 8], observation_type=is_goal).SerializeToString()
    observation = messages.CLASSES["Observation"].FromString(sent)
    assert Sensor.describe(observation, "3.0.0", "auto").kinds == kinds
