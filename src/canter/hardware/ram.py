"""Refuses a run that cannot fit in memory, before anything large is allocated."""

from collections.abc import Iterable
from typing import Any

import jax

from canter.collect.rollouts import blank_experience
from canter.errors import CanterError
from canter.learning.algorithm import Algorithm
from canter.learning.replay.update import empty_replay
from canter.system.machine import installed_bytes

_COPIES_OF_A_ROLLOUT = 3  # As collected, as laid out, and as the update reads it.
_COPIES_OF_A_WEIGHT = 10  # Actor and critics, with their gradients and optimisers.


def check_ram(algorithms: Iterable[Algorithm]) -> None:
    """On any device, since the state is made on the host and passes through it to be saved."""
    _check(algorithms, installed_bytes(), "this machine has {} GB")


def check_gpu_ram(algorithms: Iterable[Algorithm], device: Any) -> None:
    # Some of JAX's allocators keep no figures.
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        _check(algorithms, limit, "JAX may use {} GB of the GPU", ", or use --device cpu")


def _check(algorithms: Iterable[Algorithm], available: float, room: str, other: str = "") -> None:
    needs = [_needs(algorithm) for algorithm in algorithms]
    totals = {part: sum(need[part] for need in needs) for part in needs[0]}
    if sum(totals.values()) > available:
        what, way_out = largest = max(totals, key=totals.__getitem__)
        raise CanterError(
            f"{what} would take {totals[largest] / 1e9:,.1f} GB, and the whole run "
            f"{sum(totals.values()) / 1e9:,.1f} GB, but {room.format(f'{available / 1e9:,.1f}')}. "
            f"Lower {way_out}{other}."
        )


def _needs(algorithm: Algorithm) -> dict[tuple[str, str], int]:
    settings, architecture = algorithm.settings, algorithm.architecture
    row = sum(array.nbytes for array in jax.tree.leaves(blank_experience(architecture, 1)))
    trunks = architecture.trunk, architecture.critic.trunk
    weights, of_critic = (sum(block.weight_count for block in trunk.blocks) for trunk in trunks)
    replay = 0
    if settings.learns_from_replay:
        shapes = jax.tree.leaves(empty_replay(algorithm, settings.num_envs, jax.ShapeDtypeStruct))
        replay = sum(shape.size * shape.dtype.itemsize for shape in shapes)
    return {
        ("The replay buffer", "buffer_size"): replay,
        ("A rollout", "num_envs or rollout_steps"): (
            _COPIES_OF_A_ROLLOUT * row * settings.rollout_size
        ),
        ("A batch", "batch_size"): settings.batch_rows * (row + 8 * sum(settings.hidden)),
        ("The networks", "critic_hidden" if of_critic > weights else "hidden"): (
            4 * _COPIES_OF_A_WEIGHT * max(weights, of_critic)
        ),
    }
