"""Sets of entities, graphs and pointers, as a policy reads them and as it is exported."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
from c_support import Header, flat, needs_compiler
from gymnasium import spaces
from support import UNIT, random_policy

import canter
from canter.collect.transitions import Transitions
from canter.config.on_policy import PPOSettings
from canter.learning.normalization import Moments
from canter.learning.outliers import Ranges
from canter.policy.batching import as_given, stack
from canter.policy.spaces import assemble, leaves_of

RNG = np.random.default_rng(0)
JOB = spaces.Dict(size=spaces.Box(0, 9, (2,)), kind=spaces.Discrete(3, start=1))
GRAPH = spaces.Graph(spaces.Box(-1, 1, (2,)), spaces.Discrete(2))


def table(rows):
    return spaces.Box(-2, 2, (rows, 3))


def pointing(rows=5, extras=0, **options):
    seen = spaces.Dict(jobs=table(rows), clock=UNIT)
    options = {"entities": ("jobs",), "pointer": "jobs"} | options
    return random_policy(seen, spaces.Discrete(rows + extras), **options)


def jobs(count, rows):
    return {
        "jobs": np.pad(RNG.normal(size=(count, 3)), ((0, rows - count), (0, 0))),
        "clock": [0.5],
    }


@pytest.mark.parametrize("memory", [None, "gru"])
def test_neither_order_nor_padding_changes_an_entitys_chance(memory):
    policy, seen, order = pointing(extras=2, memory=memory), jobs(4, 5), [4, 2, 0, 3, 1]
    chances = policy.probabilities(seen)
    assert chances[4] == 0 and len(set(chances.round(6))) == 7
    shuffled = policy.probabilities(seen | {"jobs": seen["jobs"][order]})
    assert shuffled == pytest.approx([*chances[order], *chances[5:]], abs=1e-5)
    longer = policy.probabilities(seen | {"jobs": np.pad(seen["jobs"], ((0, 35), (0, 0)))})
    assert longer == pytest.approx([*chances[:5], *[0] * 35, *chances[5:]], abs=1e-5)


def test_memory_and_seeds_go_on_from_one_size_to_another():
    policy, episode = pointing(memory="gru"), [jobs(3, 3), jobs(4, 4), jobs(5, 5)]

    def last_chances(rows=None):
        policy.reset()
        for seen in episode:
            seen = seen | {
                "jobs": np.pad(
                    seen["jobs"], ((0, (rows or len(seen["jobs"])) - len(seen["jobs"])), (0, 0))
                )
            }
            chances, _ = policy.probabilities(seen), policy.act(seen)
        return chances

    assert last_chances() == pytest.approx(last_chances(5), abs=1e-5)
    seen, draws = jobs(30, 30), []
    for _ in range(2):
        policy.reset(seed=3)
        draws.append([policy.act(seen, deterministic=False) for _ in range(9)])
    assert draws[0] == draws[1] and len(set(draws[0])) > 1


@pytest.mark.parametrize("presence", [0, "alive"])
def test_a_row_that_is_marked_as_padding_is_never_read_or_chosen(presence):
    seen = spaces.Dict(units=table(4), alive=spaces.MultiBinary(4))
    names = ("units",) if presence == "alive" else ("alive+units",)
    policy = random_policy(seen, spaces.Discrete(4), entities=names, presence=(presence,))
    given = {"units": RNG.normal(size=(4, 3)), "alive": [1, 0, 1, 1]}
    given["units"][2] = 0  # An entity all the same.
    chances = policy.probabilities(given)
    given["units"][1] = 1e6
    assert chances[1] == 0 < chances[2] and policy.probabilities(given) == pytest.approx(chances)


def test_an_empty_set_leaves_only_the_further_values_and_an_overlong_one_is_refused():
    assert pointing(extras=1).act(jobs(0, 5)) == 5
    with pytest.raises(canter.CanterError, match="nothing to point at"):
        pointing().act(jobs(0, 5))
    with pytest.raises(canter.CanterError, match="1,025 rows, and Canter takes at most 1,024"):
        pointing().act(jobs(1025, 1025))


def test_padding_stays_out_of_the_statistics():
    values, is_counted = RNG.normal(3, 2, (50, 2)).astype(np.float32), RNG.random(50) < 0.5
    moments = Moments.empty(2).add(values, is_counted & False)
    for part in (slice(20), slice(20, 50)):
        moments = moments.add(values[part], is_counted[part])
    assert moments.count == is_counted.sum()
    assert moments.mean == pytest.approx(values[is_counted].mean(axis=0), abs=1e-5)
    assert moments.variance == pytest.approx(values[is_counted].var(axis=0), abs=1e-4)


@pytest.mark.parametrize("is_stacked", [False, True])
def test_a_sequence_of_any_length_is_a_set_and_comes_back_as_it_was_given(is_stacked):
    space = spaces.Sequence(JOB, stack=is_stacked, seed=0)
    policy = random_policy(space, UNIT)
    own = policy._architecture.observation_space
    for length in (0, 3, 200):
        given = (
            space.sample(mask=(length, None))
            if length or not is_stacked
            else {"size": np.zeros((0, 2)), "kind": np.zeros(0, int)}
        )
        backwards = {key: part[::-1] for key, part in given.items()} if is_stacked else given[::-1]
        assert policy.act(given) == pytest.approx(policy.act(backwards), abs=1e-5)
        if length == 3:
            again = assemble(
                own, map(as_given, leaves_of(own), (leaf[0] for leaf in stack(own, [given])))
            )
            assert space.contains(again) and (flat(again) == flat(given)).all()


def graph(nodes, edges):
    links = RNG.integers(nodes, size=(edges, 2))
    return spaces.GraphInstance(RNG.normal(size=(nodes, 2)), RNG.integers(2, size=edges), links)


def test_a_graphs_edges_count_and_its_numbering_does_not():
    policy, given = random_policy(GRAPH, spaces.Discrete(6), pointer="nodes"), graph(6, 9)
    chances, order = policy.probabilities(given), RNG.permutation(6)
    renumbered = given.nodes[order], given.edges[::-1], np.argsort(order)[given.edge_links][::-1]
    assert policy.probabilities(renumbered) == pytest.approx(chances[order], abs=1e-5)
    for changed in (
        given._replace(edges=1 - given.edges),
        given._replace(edge_links=given.edge_links[:, ::-1]),
        given._replace(edges=None, edge_links=None),
    ):
        assert np.abs(policy.probabilities(changed) - chances).max() > 1e-4
    assert len(policy.probabilities(graph(100, 900))) == 100
    with pytest.raises(canter.CanterError, match="links to the node 6"):
        policy.act(given._replace(edge_links=given.edge_links * 0 + 6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entities": ()}, "as in --entities jobs"),
        ({"entities": ("job",)}, "Did you mean jobs"),
        ({"entities": ("jobs+clock",)}, "a row for each entity"),
        ({"presence": (3,)}, "columns of jobs are 0 to 2"),
        ({"presence": ("clock",)}, "one number for each of the 5 rows"),
        ({"pointer": "clock"}, "no set of entities"),
        ({"extras": -1}, "4 values, which does not suit the 5 rows"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(canter.CanterError, match=message):
        pointing(**options)


def mixed(rows):
    seen = {"jobs": table(rows), "kinds": spaces.MultiDiscrete([3] * rows), "others": table(2)}
    seen["action_mask"] = spaces.MultiBinary(2 + rows + 1 + 3)
    done = {
        "a": spaces.Discrete(2),
        "b": spaces.Discrete(rows + 1),
        "c": spaces.Discrete(3),
        "d": UNIT,
    }
    return spaces.Dict(seen), spaces.Dict(done)


def test_a_model_and_a_header_take_another_number_of_rows():
    policy = random_policy(*mixed(4), entities=("jobs+kinds", "others"), pointer="b=jobs+kinds")
    canter.export(policy, "sampling.onnx", deterministic=False)
    canter.export(policy, "pilot.onnx", outputs=["probabilities"])
    space = mixed(9)[0]
    space.seed(0)
    seen = space.sample() | {"action_mask": np.int8([1, 1, 0, *[1] * 11, 0])}
    feed = {f"observation.{key}": np.float32([own]) for key, own in seen.items()}
    *actions, chances = onnxruntime.InferenceSession("pilot.onnx").run(None, feed)
    assert flat(actions) == pytest.approx(flat(policy.act(seen)), abs=1e-4)
    assert chances[0] == pytest.approx(flat(policy.probabilities(seen)), abs=1e-4)
    assert 0 < onnxruntime.InferenceSession("sampling.onnx").run(["action.b"], feed)[0] <= 9


@needs_compiler
@pytest.mark.parametrize("head", ["free_std", "greedy"])
def test_a_header_has_room_for_the_rows_that_it_is_given(head):
    policy, seen = pointing(extras=1, head=head, memory="gru"), jobs(7, 12)
    policy._weights["epsilon"] = np.float32([0.5])
    canter.export(policy, "pilot.h", max_entities=12, outputs=["probabilities"])
    canter.export(policy, "other.onnx", deterministic=False)
    (header := Header("pilot.h")).reset()
    assert header.call("probabilities", seen, size=13)[1] == pytest.approx(
        policy.probabilities(seen), abs=1e-5
    )
    assert header.call("act", seen) == (0, [policy.act(seen)])


@needs_compiler
def test_the_number_of_wait_depends_on_no_other_observation_in_a_batch():
    policy = random_policy(spaces.Sequence(UNIT), spaces.Discrete(5), pointer="observation+1")
    actions = policy.act_batch([(), tuple(np.ones((9, 1)))], mask=[[1] * 5, [0] * 9 + [1]])
    assert actions.tolist() == [policy.act(()), 9] == [4, 9]
    assert policy.act(tuple(np.ones((2, 1))), mask=[0] * 20 + [1]) == 20


def test_a_graph_may_have_dict_nodes_and_come_in_a_batch():
    graph = spaces.Graph(spaces.Dict(a=UNIT, b=UNIT), None)
    policy = random_policy(graph, spaces.Discrete(6), pointer="nodes")
    nodes = {"a": RNG.random((6, 1)), "b": RNG.random((6, 1))}
    seen = [spaces.GraphInstance(nodes, None, np.array([[link, 5]])) for link in range(4)]
    assert policy.act_batch(tuple(seen)).tolist() == list(map(policy.act, seen))
    with pytest.raises(canter.CanterError, match="row of two nodes"):
        policy.act(spaces.GraphInstance(nodes, None, np.zeros((2, 3), int)))


def test_a_wild_reading_is_judged_by_its_own_column_and_padding_is_none():
    reader = random_policy(table(3), UNIT, entities=(), presence=(0,))._architecture.observations
    seen = np.float32(RNG.random((50, 1, 3, 3)) * [1, 1e4, 1] + [1, 0, 0])
    seen[:, :, 2], seen[9, 0, 1, 2] = [0, 1e9, 1e9], 1e5
    rollout = Transitions((seen,), None, None, np.zeros((50, 1), np.float32), (seen,), None, None)
    ranges, _ = Ranges.empty(reader).screen(reader, PPOSettings(), rollout)
    assert ranges.observations[0].latest.value == 1e5 and ranges.observations[0].high[2] <= 1


def test_compiled_code_for_a_padded_sequence_agrees_with_numpy_at_every_size():
    import jax

    policy = random_policy(spaces.Sequence(UNIT), spaces.Discrete(64), pointer="observation")
    predict = partial(policy._architecture.predict, policy._weights)
    compiled = jax.jit(predict)
    for count in (3, 17, 64):
        seen = stack(policy._architecture.observation_space, [tuple(RNG.random((count, 1)))])
        assert np.allclose(compiled(seen).logits[0], predict(seen).logits[0], atol=1e-4)


def test_a_graph_is_exported():
    policy = random_policy(
        spaces.Dict(net=GRAPH, queue=spaces.Sequence(JOB)),
        spaces.Discrete(7),
        pointer="net.nodes+1",
    )
    for file, size in (("pilot.h", 8), ("pilot.onnx", None)):  # Each is compared with the policy.
        assert canter.export(policy, file, deterministic=False, max_entities=size).exists()
