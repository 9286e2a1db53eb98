"""The comment at the top of a header, which is its manual."""

import textwrap
from collections.abc import Iterator, Sequence

from canter.exporting.c.graphs import FAULTS
from canter.exporting.c.source import in_a_comment
from canter.exporting.subject import Subject
from canter.policy.columns import Column
from canter.policy.masks import MASK_KEY
from canter.policy.spaces import Leaf, Space, field_name, walk

SIGNATURE = "A policy that Canter exported"  # How a header is told from one of the user's own.
_WIDTH = 97


def opening_comment(subject: Subject, name: str) -> str:
    lines = (f" * {line}".rstrip() for part in _parts(subject, name) for line in [*part, ""])
    return "\n".join(["/*", *list(lines)[:-1], " */"])


def _parts(subject: Subject, name: str) -> Iterator[list[str]]:
    architecture, macro = subject.architecture, name.upper()
    has_choices, needs_mask = bool(architecture.actions.branches), architecture.separate_mask
    mask = "mask" if needs_mask else "NULL"
    suffix, kind = exact_form(subject)
    form = "samples its actions" if subject.samples else "takes its likeliest action"
    yield _wrapped(
        f"{SIGNATURE}, as C99 that also compiles as C++. It {form}. It "
        "allocates nothing, and needs the maths library (-lm)."
    )
    yield [
        f"    static {name}_state state;  // One for each agent.",
        f"    {kind} observation[{macro}_OBSERVATION_SIZE];",
        f"    float action[{macro}_ACTION_SIZE];",
        *[f"    float mask[{macro}_MASK_SIZE];"] * needs_mask,
        "",
        f"    {name}_reset(&state, seed);  // At the start of each episode.",
        f"    int fault = {name}_act{suffix}(&state, observation, {mask}, action);",
    ]
    yield _wrapped(
        "The state holds all that the agent remembers, and its room to work in."
        + " Give each episode another seed, or it will draw the same noise." * subject.samples
    )
    if (times := architecture.action_repeat) > 1:
        yield _wrapped(f"Call it at every step. It holds each action for {times} calls.")
    yield _wrapped("observation is one raw observation. Each part is in row-major order:")
    yield _by_name(subject.columns.observations) or _layout(
        architecture.observation_space, "observation"
    )
    if architecture.set_layout.sets:
        yield _wrapped("A set may have fewer entities than rows. Fill the other rows with zeros.")
    if has_offsets(subject):
        yield _wrapped(
            "Some readings are far from 0, so that a float would round their changes away. The "
            "functions therefore take doubles, and their names end in _double."
        )
    yield _wrapped("action is in the environment's units. A choice is a whole number:")
    yield _by_name(subject.columns.actions) or _layout(architecture.action_space, "action")
    if has_choices:
        wanted = "is needed" if architecture.requires_mask else "may be NULL"
        inside = f" The observation's {MASK_KEY} applies too." * bool(
            architecture.observations.mask_parts
        )
        yield _wrapped(f"mask {wanted}. It has 1 for each allowed value, and 0 for others.{inside}")
        yield _mask_layout(architecture.action_space)
    else:
        yield ["mask is NULL, since there are no choices."]
    if subject.has_probabilities:
        yield _wrapped(
            f"{name}_probabilities writes {macro}_PROBABILITIES_SIZE floats, for each part of the "
            "action in turn: the probability of each value of a choice, or the means of continuous "
            "actions and then their standard deviations."
        )
    if subject.critic:
        yield _wrapped(f"{name}_value writes the discounted return that the critic expects.")
    if subject.has_probabilities or subject.critic:
        yield _wrapped(
            f"Only {name}_act moves the state on, so call it last, on the same observation."
        )
    yield _wrapped(
        f"A function returns 0, or one of these. {name}_act then leaves the state as it was, and "
        "writes the middle of each range (or the point nearest to 0, without bounds) and the first "
        "allowed value of each choice."
    )
    yield [
        line
        for fault, meaning in FAULTS.items()
        for line in _wrapped(f"{macro}_{fault}: {meaning}", "    ")
    ]
    yield _wrapped(
        f"The functions are static. To build a library, define {macro}_API first: as nothing, or "
        "on Windows as __declspec(dllexport)."
    )


def has_offsets(subject: Subject) -> bool:
    return any(leaf.offset for leaf in subject.architecture.observations.leaves)


def exact_form(subject: Subject) -> tuple[str, str]:
    """How the functions to call end, and the type of their observations."""
    return ("_double", "double") if has_offsets(subject) else ("", "float")


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=2 * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _layout(space: Space, role: str) -> list[str]:
    return _table([(leaf.size, field_name(path, role), _kind(leaf)) for path, leaf in walk(space)])


def _by_name(columns: Sequence[Column]) -> list[str]:
    def kind(column: Column) -> str:
        if column.has_words:
            return ", ".join(
                f"{code} for {in_a_comment(word)}" for code, word in enumerate(column.labels)
            )
        return f"one of {', '.join(map(str, column.labels))}" if column.labels else "an amount"

    return _table([(1, column.name, kind(column)) for column in columns])


def _mask_layout(space: Space) -> list[str]:
    choices = ((path, leaf) for path, leaf in walk(space) if leaf.kind == "choice")
    return _table(
        [
            (
                sum(leaf.counts),
                field_name(path, "action"),
                "each value" + " of each choice" * (leaf.size > 1),
            )
            for path, leaf in choices
        ]
    )


def _table(rows: list[tuple[int, str, str]]) -> list[str]:
    lines, start = [], 0
    for size, name, kind in rows:
        place = f"[{start}]" if size == 1 else f"[{start} to {start + size - 1}]"
        lines.append(f"    {place:<14} {in_a_comment(name)}: {kind}")
        start += size
    return lines


def _kind(leaf: Leaf) -> str:
    if leaf.element is not None:
        links = ", and the two nodes that it joins" * (leaf.holds == "edges")
        return f"{leaf.shape[0]} rows of {leaf.shape[1]}: 1, an entity with choices one-hot{links}"
    if leaf.kind == "choice":
        return f"{leaf}" + f", from {list(map(int, leaf.low))}" * bool(leaf.shape and any(leaf.low))
    return f"{leaf}" + ", as whole numbers" * leaf.is_whole
