"""Times RLtools' Python package on one workload, on Gymnasium's own environment."""

import time
from typing import Any

from benchmarks.peers.protocol import NO_BLAS, arguments, finish, prepare


def build(env_id: str, steps: int, settings: dict[str, Any]) -> Any:
    import gymnasium
    import rltools

    def make() -> gymnasium.Env:
        env = gymnasium.make(env_id, disable_env_checker=True)
        # RLtools insists on ±1. A wrapper that really rescales would cost it time.
        env.action_space = gymnasium.spaces.Box(-1, 1, env.action_space.shape)
        return env

    shared = {"enable_evaluation": False, "enable_blas": NO_BLAS not in settings["switches"]}
    for network in ("ACTOR", "CRITIC"):
        shared[f"{network}_HIDDEN_DIM"] = settings["hidden"][0]
        shared[f"{network}_NUM_LAYERS"] = len(settings["hidden"]) + 1
        shared[f"{network}_ACTIVATION_FUNCTION"] = settings["activation"].upper()
    if settings["algo"] == "ppo":
        return rltools.PPO(
            make,
            **shared,
            N_ENVIRONMENTS=settings["num_envs"],
            ON_POLICY_RUNNER_STEPS_PER_ENV=settings["rollout_steps"],
            BATCH_SIZE=settings["batch_size"],
            N_EPOCHS=settings["epochs"],
            TOTAL_STEP_LIMIT=2 * steps,
        )
    return rltools.TD3(
        make,
        **shared,
        ACTOR_BATCH_SIZE=settings["batch_size"],
        CRITIC_BATCH_SIZE=settings["batch_size"],
        N_WARMUP_STEPS=settings["warmup_steps"],
        STEP_LIMIT=2 * steps,
    )


if __name__ == "__main__":
    _, env, steps, settings = arguments()
    prepare(settings["switches"])
    started = time.perf_counter()
    module = build(env, steps, settings)
    compile_seconds, state = time.perf_counter() - started, module.State(0)
    # One of its steps is a whole rollout for PPO, and one step of each environment for TD3.
    size = settings["num_envs"] * (settings["rollout_steps"] if settings["algo"] == "ppo" else 1)
    for _ in range(settings.get("warmup_steps", 0) + 1):
        state.step()
    started = time.perf_counter()
    for _ in range(steps // size):
        state.step()
    finish(steps // size * size, time.perf_counter() - started, compile_seconds)
