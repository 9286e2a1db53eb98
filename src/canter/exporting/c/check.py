"""Compiles a header, plays some episodes with it, and compares them with the policy."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from canter.errors import CanterError
from canter.exporting.agreement import Found, Given, check_step
from canter.exporting.c.comment import exact_form, has_offsets
from canter.exporting.subject import Subject
from canter.policy.columns import as_codes, as_numbers
from canter.policy.memory import next_frames
from canter.policy.probes import varied_observations
from canter.policy.spaces import Leaves, leaves_of
from canter.system.files import writing

_STEPS = 12
_PATIENCE = 900  # Seconds.
_PROGRAM = """\
#include <stdio.h>
#include "checked.h"
#define PUT(array, count) fwrite(array, sizeof(float), count, out)

int main(void) {{
    static {name}_state state;
    static {kind} observation[{macro}_OBSERVATION_SIZE];
    static float mask[{macro}_MASK_SIZE + 1], result[{largest}];
    FILE *in = fopen("given", "rb"), *out = fopen("found", "wb");
    for (uint32_t step = 0; fread(observation, sizeof observation, 1, in); step++) {{
        if (fread(mask, sizeof(float), {masked}, in) != {masked}) return 1;
        if (step % {steps} == 0) {name}_reset(&state, step / {steps});
{calls}
    }}
    return fclose(out);
}}
"""


def check_header(header: str, subject: Subject, name: str) -> str | None:
    """Returns the name of the compiler that checked it, or None if there is none."""
    with tempfile.TemporaryDirectory() as scratch, writing(Path(scratch)):
        folder = Path(scratch)
        if (compiler := next(_working_compilers(folder), None)) is None:
            return None
        episodes = 4 if subject.architecture.observations.images else 32
        steps = _observations(subject, episodes)
        (folder / "checked.h").write_text(header, "ascii")
        (folder / "given").write_bytes(_as_bytes(subject, steps))
        if problem := _build_and_run(compiler, _program(subject, name), folder):
            raise CanterError(
                f"The header did not work under {shlex.join(compiler)}, so it was not written. Try "
                f"another file name, in case its names clash with C's own.\n{problem[-2000:]}"
            )
        rows = np.fromfile(folder / "found", np.float32).reshape(episodes, _STEPS, -1)
    _compare(subject, steps, rows)
    return Path(compiler[0]).name


def normals(seeds: np.ndarray, start: int, count: int) -> np.ndarray:
    """[seeds, count]: what the header's generator draws, after `start` earlier numbers."""
    places = np.arange(start + 1, start + count + 1, dtype=np.uint64)
    bits = seeds.astype(np.uint64)[:, None] + places * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    share, turn = ((bits >> 40) + 1) / 2**24, ((bits & 0xFFFFFFFF) >> 8) / 2**24
    return np.asarray(np.sqrt(-2 * np.log(share)) * np.cos(2 * np.pi * turn), np.float32)


def _working_compilers(folder: Path) -> Iterator[list[str]]:
    """CC may be a cross-compiler, and macOS has a `cc` that only offers to install one."""
    try:
        chosen = [
            word.strip('"') for word in shlex.split(os.environ.get("CC", ""), posix=os.name != "nt")
        ]
    except ValueError as error:
        raise CanterError(
            f"The variable CC is no command: {error}. Mend it, or unset it."
        ) from None
    program = "#include <math.h>\nint main(void) { return 0; }\n"
    for name, *flags in filter(None, [chosen, ["cc"], ["gcc"], ["clang"], ["cl"]]):
        if found := shutil.which(name):
            compiler = [str(Path(found).absolute()), *flags]
            if not _build_and_run(compiler, program, folder):
                yield compiler


def _build_and_run(compiler: list[str], program: str, folder: Path) -> str:
    """What went wrong, if anything did."""
    (folder / "main.c").write_text(program, "ascii")
    flags = ["-O1", "-o", "main.exe", *["-lm"] * (os.name != "nt")]
    flags = ["/O2"] if Path(compiler[0]).stem.lower() == "cl" else flags
    for command in ([*compiler, "main.c", *flags], [str(folder / "main.exe")]):
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_PATIENCE)
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        if done.returncode:
            output = (done.stdout + done.stderr).decode(errors="replace")
            return f"{output}{Path(command[0]).name} ended with status {done.returncode}."
    return ""


def _results(subject: Subject) -> dict[str, int]:
    """The size of each function's result, in the order in which they are called."""
    sizes = {"probabilities": subject.probability_count} if subject.has_probabilities else {}
    sizes |= {"value": 1} if subject.critic else {}
    return sizes | {"act": subject.architecture.actions.sample_size}


def _program(subject: Subject, name: str) -> str:
    architecture, sizes = subject.architecture, _results(subject)
    suffix, kind = exact_form(subject)
    masked = sum(architecture.actions.branches) * architecture.separate_mask
    given = f"&state, observation, {'mask' if masked else 'NULL'}, result"
    calls = [
        f"if ({name}_{verb}{suffix}({given})) return 2;\nPUT(result, {size});"
        for verb, size in sizes.items()
    ]
    calls += [f"PUT(state.memory, {subject.state_size});"] * bool(subject.state_size)
    return _PROGRAM.format(
        name=name,
        macro=name.upper(),
        kind=kind,
        largest=max(sizes.values()),
        masked=masked,
        steps=_STEPS,
        calls="\n".join(calls),
    )


def _observations(subject: Subject, episodes: int) -> list[Leaves]:
    """One frame of each episode, for each step."""
    architecture, rng = subject.architecture, np.random.default_rng(0)
    count, steps = len(architecture.observations.leaves), []
    for _ in range(_STEPS):
        leaves = varied_observations(architecture, subject.weights, episodes, rng)
        newest = (leaf[:, -1] if architecture.frame_stack > 1 else leaf for leaf in leaves[:count])
        steps.append((*newest, *leaves[count:]))
    return steps


def _as_bytes(subject: Subject, steps: list[Leaves]) -> bytes:
    leaves = leaves_of(subject.architecture.observation_space)
    kind, pieces = np.float64 if has_offsets(subject) else np.float32, []
    for episode in range(len(steps[0][0])):
        for step in steps:
            pairs = zip(leaves, as_numbers(subject.columns.observations, step), strict=False)
            pieces += [(own[episode] + leaf.offsets).astype(kind) for leaf, own in pairs]
            pieces += [mask[episode].astype(np.float32) for mask in step[len(leaves) :]]
    return b"".join(piece.tobytes() for piece in pieces)


def _compare(subject: Subject, steps: list[Leaves], rows: np.ndarray) -> None:
    architecture, sizes, episodes = subject.architecture, _results(subject), len(rows)
    reader, leaves = architecture.observations, architecture.actions.leaves
    count, noise_size = len(reader.leaves), architecture.output.noise_size
    state = np.zeros((episodes, subject.state_size), np.float32) if subject.state_size else None
    frames = reader.first_frames(steps[0][:count])
    for number, step in enumerate(steps):
        seen = next_frames(reader.frame_stack, frames, step[:count]) if number else frames
        frames = frames if number % architecture.action_repeat else seen
        noise = normals(np.arange(episodes), number * noise_size, noise_size)
        *results, after = np.split(rows[:, number], np.cumsum(list(sizes.values())), axis=1)
        found = dict(zip(sizes, results, strict=True))
        parts = np.split(found["act"], np.cumsum([leaf.size for leaf in leaves])[:-1], axis=1)
        actions = [part.reshape(-1, *leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        actions = list(as_codes(subject.columns.actions, tuple(actions)))
        value = found["value"][:, 0] if subject.critic else None
        given = Given((*seen, *step[count:]), state, noise if subject.samples else None)
        check_step(subject, given, Found(actions, after, found.get("probabilities"), value), "In C")
        state = None if state is None else after
