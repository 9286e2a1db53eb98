"""Jumanji's routing and packing tasks as sets, in which an action points at a row.

Their own observations name rows by number, such as the present city's, which would tie a policy to
one order and one size. Here a row stands alone, and those that are done become padding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from canter.policy.arrays import Array, namespace
from canter.policy.masks import MASK_KEY


class View(NamedTuple):
    key: str  # Of its set.
    marker: str  # The key that marks the rows which are still to be done.
    observe: Callable[[Any, Any], dict[str, Array]]  # From Jumanji's state and observation.


def _seen_from(here: Array, places: Array) -> Array:
    """Each place's offset and its distance."""
    xp, offsets = namespace(places), places - here
    return xp.concat([offsets, xp.linalg.norm(offsets, axis=-1, keepdims=True)], axis=-1)


def _tsp(state: Any, seen: Any) -> dict[str, Array]:
    xp, has_begun = namespace(seen.coordinates), state.num_visited > 0
    here = xp.where(has_begun, seen.coordinates[seen.position], 0.5)
    home = xp.where(has_begun, seen.coordinates[seen.trajectory[0]], here)
    cities, left = _seen_from(here, seen.coordinates), seen.action_mask
    return {
        "cities": cities,
        MASK_KEY: left,
        "home": _seen_from(here, home),
        "has_begun": has_begun,
    }


def _cvrp(state: Any, seen: Any) -> dict[str, Array]:
    xp = namespace(seen.coordinates)
    places = _seen_from(seen.coordinates[seen.position], seen.coordinates)
    is_depot = xp.arange(len(places)) == 0
    stops = xp.concat([places, xp.stack([seen.demands, is_depot], axis=1)], axis=1)
    found = {"stops": stops, "present": seen.unvisited_nodes | is_depot, "depot": places[0]}
    return found | {"capacity": seen.capacity, MASK_KEY: seen.action_mask}


def _knapsack(state: Any, seen: Any) -> dict[str, Array]:
    """An item that no longer fits never will again."""
    items = namespace(seen.weights).stack([seen.weights, seen.values], axis=1)
    return {"items": items, MASK_KEY: seen.action_mask, "budget": state.remaining_budget}


# By the name of the environment's class, which begins its id.
VIEWS = {
    "TSP": View("cities", MASK_KEY, _tsp),
    "CVRP": View("stops", "present", _cvrp),
    "Knapsack": View("items", MASK_KEY, _knapsack),
}
