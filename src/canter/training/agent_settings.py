"""How the settings of a `canter.Agent` differ from a run's."""

from typing import Any

from canter.config.algorithms import ALGORITHMS, algorithm_in
from canter.config.config import not_for_agents
from canter.errors import CanterError
from canter.planning.presets import starting_settings

# The critic's warm-up after `init_from` is a share of `steps`. These stand in, if none were given.
_STEPS_FOR_A_WARM_UP = 20_000


def agent_defaults(chosen: dict[str, Any], horizon: int | None, encoder: Any) -> dict[str, Any]:
    """Raises for settings that an agent cannot honour. `horizon` is its `steps`, if it has any."""
    if foreign := [name for name in chosen if name in not_for_agents()]:
        raise CanterError(
            f"An Agent has no use for {', '.join(foreign)}. Leave that out, or use canter.train."
        )
    schedules = [name for name, value in chosen.items() if value in ("linear", "cosine")]
    if schedules and horizon is None:
        name = schedules[0]
        raise CanterError(f"A {chosen[name]} {name} needs a horizon. Give the Agent steps=.")
    for name in ("std_floor", "critic_warmup"):
        if chosen.get(name) and horizon is None:
            raise CanterError(
                f"{name} follows a run's progress, so it needs a horizon. Give the Agent steps=."
            )
    defaults, is_one_stream = ALGORITHMS[algorithm_in(chosen)](), chosen.get("num_envs", 1) == 1
    timing: dict[str, Any] = {"steps": horizon}
    if horizon is None:
        timing = {"warmup_steps": 1_000} if defaults.learns_from_replay else {"std_floor": False}
    if not defaults.learns_from_replay:  # The user's loop acts with whatever it has now.
        timing["restart_dead_ends"] = False
    if horizon is None or defaults.learns_from_replay:  # Those go on learning after `steps`.
        timing["learning_rate_schedule"] = "constant"
    return {
        **({"num_envs": 1, "rollout_steps": defaults.rollout_size} if is_one_stream else {}),
        **timing,
        "normalize_observations": encoder is None,
    }


def with_inherited_settings(chosen: dict[str, Any], encoder: Any) -> dict[str, Any]:
    """With the settings that a run would take from `init_from`."""
    settings = starting_settings(None, chosen, encoder is not None)[0]
    if settings.get("action_repeat", 1) > 1:
        raise CanterError(
            "An Agent cannot hold actions, as the policy of init_from does. Use canter.train."
        )
    if settings.get("critic_warmup") and "steps" not in chosen:
        if not ALGORITHMS[algorithm_in(chosen)]().learns_from_replay:
            raise CanterError("To go on from this init_from, give the Agent steps=.")
        chosen = chosen | {"steps": _STEPS_FOR_A_WARM_UP}
    return {name: settings[name] for name in settings.keys() - {*not_for_agents()}} | chosen
