"""Reading, recording and cloning demonstrations."""

import io
import json
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import OneStep, behavior_of, random_policy, run_command, state_of, train_tiny
from unity_support import DATA, needs_data

import canter
from canter.demonstrations.reading import read_demonstrations
from canter.demonstrations.unity import steps_in
from canter.envs.unity.messages import CLASSES

pytestmark = pytest.mark.usefixtures("no_plots")
NUMBER, PUSH = spaces.Box(-9, 9, (1,)), spaces.Box(0, 10, (1,))
STEPS = {"observations": [[1], [2], [3], [4], [5]], "actions": [0, 5, 10, 7.5, 5]}


def read(path="a.npz", observed=NUMBER, acted=PUSH, warn=pytest.fail, **options):
    architecture = random_policy(observed, acted, **options)._architecture
    return read_demonstrations(str(path), behavior_of(observed, acted), architecture, warn)


def test_steps_get_the_policy_s_units_their_frames_and_their_next_observations():
    ends = {"terminations": [0, 1, 0, 0, 0], "truncations": [0, 0, 0, 1, 0]}
    np.savez("a.npz", **STEPS, **ends, rewards=[1, 2, 3, 4, 5])
    steps, is_whole, _ = read(frame_stack=2, memory="gru", memory_size=1)
    assert steps.sample.ravel().tolist() == [-1, 0, 1, 0.5, 0]
    assert steps.observation[0][..., 0].tolist() == [[1, 1], [1, 2], [3, 3], [3, 4], [5, 5]]
    assert steps.next_observation[0][[0, 2], :, 0].tolist() == [[1, 2], [3, 4]]
    assert steps.recurrent_state[:, 1].tolist() == [0, -1, 0, 1, 0]
    assert is_whole.tolist() == [True, True, True, False, False]  # Nothing shows what came next.


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((5, 2))}, r"shape \(2,\) at each step"),
        ({"observations": np.zeros((6, 1))}, "where 5 rows are needed"),
        ({"rewards": [0, 0, np.nan, 0, 0]}, "reward is nan in row 2"),
        ({"actions": np.array([{}] * 5)}, "does not unpickle"),
        ({"actions": ["1"] * 5}, "not numbers"),
        ({"terminals": [0, 0, 1, 0, 0]}, "ends of episodes with terminals"),
        ({"actions": []}, "no steps"),
        ({"terminations": [0, 0, 0.5, 0, 0]}, "terminations is 0.5 in row 2"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_cause(changes, message):
    np.savez("a.npz", **STEPS | changes)
    with pytest.raises(canter.CanterError, match=f"a.npz.*{message}"):
        read()


def test_files_that_are_cut_short_or_claim_too_much_are_refused():
    np.savez("a.npz", **STEPS)
    Path("cut.npz").write_bytes(Path("a.npz").read_bytes()[:-30])
    with pytest.raises(canter.CanterError, match="cut short"):
        read("cut.npz")
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("rewards.npy", content.getvalue())
    with pytest.raises(canter.CanterError, match=r"4,000\.0 GB or more, and the limit is 2 GB"):
        read()


def test_a_recording_reads_back_as_it_was_played():
    observed = spaces.Dict({"a": NUMBER, "b": spaces.Discrete(3, start=1)})
    acted = spaces.Tuple([spaces.Discrete(3, start=-1), PUSH])
    policy = random_policy(observed, acted)
    env = OneStep(observed, acted, lambda observation, action: action[1][0])
    score = canter.evaluate(policy, env, episodes=7, record="a.npz")
    with pytest.raises(canter.CanterError, match="exists already"):
        canter.evaluate(policy, env, record="a.npz")
    steps, *_ = read(observed=observed, acted=acted)
    assert np.allclose(steps.reward, score.returns) and steps.terminated.all()
    again = policy.act_batch(dict(zip("ab", steps.observation, strict=True)))
    for own, other in zip(policy._architecture.actions.write(steps.sample), again, strict=True):
        assert np.allclose(own, other, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_is_read_and_its_code_is_not_run(monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    episode = EpisodeBuffer(
        observations=np.float32([[1], [2], [3]]),
        actions=np.float32([[0], [10]]),
        rewards=[1, 2],
        terminations=[False, False],
        truncations=[False, True],
    )
    minari.create_dataset_from_buffers(
        "a-v0", [episode] * 2, observation_space=NUMBER, action_space=PUSH
    )
    steps, is_whole, _ = read("a-v0")
    assert steps.next_observation[0].ravel().tolist() == [2, 3, 2, 3] and is_whole.all()
    assert (steps.sample.ravel().tolist(), steps.truncated.tolist()) == ([-1, 1] * 2, [0, 1] * 2)
    Path("a-v0/data/metadata.json").write_text(json.dumps({"env_spec": "{}"}))
    with pytest.raises(canter.CanterError, match="would run its code"):
        read("a-v0")


def demo(name):
    """Two episodes. Record t observes t, and has the action t."""

    def framed(message):
        return bytes([message.ByteSize()]) + message.SerializeToString()

    data = framed(CLASSES["DemoHeader"](records=5)).ljust(33, b"\0")
    data += framed(CLASSES["Brain"](name=name, spec={"branches": [5]}))
    for time in range(5):
        seen = {"shape": [1], "floats": {"data": np.float32(time).tobytes()}}
        agent = {"reward": time, "done": time == 2, "observations": [seen], "action_mask": bytes(5)}
        data += framed(CLASSES["DemoRecord"](agent=agent, action={"discrete": [time]}))
    return data + b"stray"


@pytest.mark.parametrize(("name", "actions"), [("A?team=0", [1, 2, 4]), ("ALearning", [0, 1, 3])])
def test_a_demo_pairs_each_action_with_the_observation_that_it_answered(name, actions):
    Path("a.demo").write_bytes(demo(name))
    steps, *_ = read(".", acted=spaces.Discrete(5))
    assert (steps.observation[0].ravel().tolist(), steps.sample.ravel().tolist()) == (
        [0, 1, 3],
        actions,
    )
    assert (steps.reward.tolist(), steps.terminated.tolist()) == ([1, 2, 4], [False, True, False])


@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4), st.integers(0, 400)
)
def test_a_damaged_demo_gives_steps_or_a_clear_error(changes, length):
    data = bytearray(demo("A?team=0"))
    for place, byte in changes:
        data[place % len(data)] = byte
    try:
        steps = steps_in(bytes(data[:length]), behavior_of(NUMBER, spaces.Discrete(5)))
    except canter.CanterError:
        return
    assert np.isfinite(steps.observation[0]).all() and set(steps.action[0]) <= set(range(5))


@needs_data
def test_unity_s_own_demo_tilts_the_cube_by_the_action_that_it_is_paired_with():
    observed, acted = spaces.Box(-np.inf, np.inf, (8,)), spaces.Box(-1, 1, (2,))
    for name in ("test", "Expert3DBall"):  # From a newer recorder, and from an older.
        steps, *_ = read(DATA / "demos" / f"{name}.demo", observed, acted)
        turned = (steps.next_observation[0] - steps.observation[0])[~steps.ended, 0]
        assert np.corrcoef(turned, steps.sample[~steps.ended, 0])[0, 1] > 0.95


class Halve(gymnasium.Env):
    """The demonstrations give half of the observation before this one."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = [0.0]
        return self.step([0])[0], {}

    def step(self, action):
        reward = -abs(action[0] - self.seen[-2] / 2) if len(self.seen) > 1 else 0
        self.seen.append(self.np_random.uniform(-1, 1))
        return np.float32(self.seen[-1:]), reward, len(self.seen) == 6, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_clone_with_memory_scores_and_is_not_wrecked_by_going_on(algo):
    seen = np.random.default_rng(0).uniform(-1, 1, (300, 4))
    actions = np.hstack([np.zeros((300, 1)), seen[:, :-1] / 2]).ravel()
    ends = np.arange(1200) % 4 == 3
    np.savez(
        "a.npz", observations=seen.ravel(), actions=actions, terminations=ends, rewards=0 * actions
    )
    words = f"imitate {__file__}:Halve --demonstrations a.npz --algo {algo} --out clone --json"
    outcome = run_command(
        f"{words} --hidden 16 --memory gru --memory-size 8 --sequence-length 4".split()
    )
    assert json.loads(outcome.out)["mean_return"] > -0.1, outcome  # Without memory, it is -0.75.
    assert "misses held-out actions" in outcome.err
    assert "--init-from" in run_command(["resume", "clone"]).err
    settings = {"hidden": [16], "eval_every": 0, "final_episodes": 20, "sequence_length": 4}
    more = {"warmup_steps": 64, "batch_size": 32} if algo == "sac" else {}
    run = train_tiny(Halve, algo=algo, init_from="clone", steps=640, **settings, **more)
    assert run.mean_return > -0.25
    scales = (canter.load(own)._weights["observation.scale"] for own in ("clone", run.run_dir))
    assert np.allclose(*scales, rtol=1e-6, atol=0)
    assert algo == "ppo" or state_of(run.run_dir)["replay.size"] >= 1200 + 640
    Path("a.npz").unlink()  # The run has its own copy.
    assert canter.resume(run.run_dir, env=Halve, steps=700).steps == 704


@pytest.mark.slow
def test_a_clone_s_config_repeats_the_clone_and_nothing_else():
    seen = np.random.default_rng(0).normal(size=(200, 4)) / 10
    np.savez("shown.npz", observations=seen, actions=seen[:, 2] > 0)
    given = {"algo": "dqn", "hidden": [4], "final_episodes": 1, "held_out": 0.3}
    first = canter.imitate("CartPole-v1", "shown.npz", out="a", **given)
    again = canter.imitate(config="a/config.yaml", out="b")
    np.testing.assert_equal(again.policy._weights, first.policy._weights)
    with pytest.raises(canter.CanterError, match="is a clone"):
        canter.train(config="a/config.yaml")
