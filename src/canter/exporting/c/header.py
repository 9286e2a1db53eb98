"""A policy as one C header."""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np

from canter.errors import CanterError
from canter.exporting.c import graphs
from canter.exporting.c.body import write_body
from canter.exporting.c.comment import exact_form, opening_comment
from canter.exporting.c.source import Source, braced
from canter.exporting.graph import Graph
from canter.exporting.subject import Subject
from canter.policy.masks import mask_size
from canter.policy.spaces import field_name, leaves_of, walk

_ARRAYS = {name: name for name in ("observation", "mask", "action", "probabilities", "value")}
_ARRAYS |= {name: f"state->{name}" for name in ("memory", "frames", "has_frames")}
_LARGEST_WHOLE = 2**24  # That a float holds, along with all smaller ones.
_PRELUDE = """\
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifndef {macro}_API
#define {macro}_API static inline
#endif"""


def translate(subject: Subject, name: str) -> str:
    """Every name in the header begins with `name`, which is an identifier."""
    _check_fits_floats(subject)
    source = Source(name)
    functions = ["\n".join(lines) for lines in _HeaderWriter(subject, source).functions()]
    sizes = "\n".join(f"#define {source.macro}_{key} {size}" for key, size in _macros(subject))
    parts = [
        _PRELUDE.format(macro=source.macro),
        sizes,
        _state(subject, source),
        *source.definitions(),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *functions,
        "#ifdef __cplusplus\n}\n#endif",
    ]
    text = "\n\n".join(parts)
    # Two policies of one name must clash, where a plain guard would skip the second in silence.
    guard = f"{source.macro}_H_{hashlib.sha256(text.encode()).hexdigest()[:8].upper()}"
    opening = f"{opening_comment(subject, name)}\n#ifndef {guard}\n#define {guard}"
    return f"{opening}\n\n{text}\n\n#endif\n"


def _check_fits_floats(subject: Subject) -> None:
    architecture = subject.architecture
    spaces = {"observation": architecture.observation_space, "action": architecture.action_space}
    for role, space in spaces.items():
        for path, leaf in walk(space):
            low, high = leaf.bounds
            size = np.maximum(np.abs(low), np.abs(high))
            if leaf.kind == "choice":
                is_too_fine = size > _LARGEST_WHOLE
            else:
                is_too_fine = (role == "action") & (high > low) & (high - low < 1e-3 * size)
                is_too_fine &= leaf.dtype != "float32"
            if is_too_fine.any():
                raise CanterError(
                    f"The {field_name(path, role)} is {leaf}, whose values a C float cannot tell "
                    "apart. Export ONNX, or move that space nearer to 0."
                )


def _frame_size(subject: Subject) -> int:
    return sum(leaf.size for leaf in leaves_of(subject.architecture.observation_space))


def _macros(subject: Subject) -> Iterator[tuple[str, int]]:
    architecture = subject.architecture
    yield "OBSERVATION_SIZE", _frame_size(subject)
    yield "MASK_SIZE", mask_size(architecture.action_space)
    yield "ACTION_SIZE", architecture.actions.sample_size
    if subject.has_probabilities:
        yield "PROBABILITIES_SIZE", subject.probability_count
    yield from ((fault, code) for code, fault in enumerate(graphs.FAULTS, 1))


def _state(subject: Subject, source: Source) -> str:
    earlier = (subject.architecture.frame_stack - 1) * _frame_size(subject)
    lines = ["uint64_t random;"]
    lines += [f"float memory[{subject.state_size}];"] * bool(subject.state_size)
    lines += [f"float frames[{earlier}], has_frames[1];"] * bool(earlier)
    lines.append(f"float work[{source.work_size}]; /* All 0 between calls. */")
    return (
        "\n".join(braced(f"typedef struct {source.name}_state", lines)) + f" {source.name}_state;"
    )


class _HeaderWriter:
    def __init__(self, subject: Subject, source: Source) -> None:
        self._subject, self._source, self._name = subject, source, source.name

    def functions(self) -> Iterator[list[str]]:
        subject, name, api = self._subject, self._name, f"{self._source.macro}_API"
        yield braced(f"{api} size_t {name}_state_size(void)", [f"return sizeof({name}_state);"])
        yield braced(
            f"{api} void {name}_reset({name}_state *state, uint32_t seed)",
            ["memset(state, 0, sizeof *state);", "state->random = seed;"],
        )
        suffix, kind = exact_form(subject)
        yield self._inner(f"fall_back{suffix}", kind, "action", graphs.for_a_fault)
        rescue = f"if (fault) {name}_fall_back{suffix}(state, observation, mask, action);"
        yield from self._public(f"act{suffix}", kind, "action", graphs.for_acting, rescue)
        if subject.has_probabilities:
            wanted = "probabilities", graphs.for_probabilities
            yield from self._public(f"probabilities{suffix}", kind, *wanted)
        if subject.critic:
            yield from self._public(f"value{suffix}", kind, "value", graphs.for_value)

    def _public(
        self, verb: str, kind: str, output: str, build: Callable[[Subject, str], Graph], *then: str
    ) -> Iterator[list[str]]:
        name, macro = self._name, self._source.macro
        yield self._inner(f"try_{verb}", kind, output, build)
        call = f"{name}_try_{verb}(state, observation, mask, {output})"
        if self._subject.architecture.requires_mask:
            call = f"mask ? {call} : {macro}_BAD_MASK"
        lines = [f"const int fault = {call};", *then, "memset(state->work, 0, sizeof state->work);"]
        yield braced(self._head(f"{macro}_API", verb, kind, output), [*lines, "return fault;"])

    def _inner(
        self, verb: str, kind: str, output: str, build: Callable[[Subject, str], Graph]
    ) -> list[str]:
        graph = build(self._subject, self._source.macro)
        lines = write_body(graph, self._source, _ARRAYS)
        if any(operation.operator == "Normals" for operation in graph.operations):
            lines = ["uint64_t random = state->random;", *lines, "state->random = random;"]
        lines = ["(void)state, (void)observation, (void)mask;", *lines, "return 0;"]
        return braced(self._head("static inline", verb, kind, output), lines)

    def _head(self, linkage: str, verb: str, kind: str, output: str) -> str:
        name = self._name
        return (
            f"{linkage} int {name}_{verb}({name}_state *state, const {kind} *observation,\n"
            f"        const float *mask, float *{output})"
        )
