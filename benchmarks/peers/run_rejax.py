"""Times Rejax on one workload, on gymnax's copy of the environment."""

import time
from typing import Any

from benchmarks.peers.protocol import arguments, finish, prepare, watch_jax_compile


def build(env: str, steps: int, settings: dict[str, Any]) -> Any:
    import rejax

    shared = {"env": env, "total_timesteps": steps, "eval_freq": steps}
    shared |= {"num_envs": settings["num_envs"], "skip_initial_evaluation": True}
    activation = {"activation": settings["activation"]}
    if settings["algo"] == "ppo":
        algorithm = rejax.PPO.create(
            **shared,
            agent_kwargs={"hidden_layer_sizes": settings["hidden"], **activation},
            num_steps=settings["rollout_steps"],
            num_epochs=settings["epochs"],
            num_minibatches=settings["num_envs"]
            * settings["rollout_steps"]
            // settings["batch_size"],
        )
    else:
        assert settings["hidden"] == [64, 64], "Rejax's TD3 has no other size."
        algorithm = rejax.TD3.create(
            **shared,
            actor_kwargs=dict(activation),
            critic_kwargs=dict(activation),
            batch_size=settings["batch_size"],
            fill_buffer=settings["warmup_steps"],
            buffer_size=steps,
        )
    return algorithm.replace(eval_callback=lambda *_: None)


if __name__ == "__main__":
    _, env, steps, settings = arguments()
    prepare(settings["switches"])
    compiling = watch_jax_compile()
    import jax

    key = jax.random.PRNGKey(0)
    train = jax.jit(build(env, steps, settings).train).lower(key).compile()
    started = time.perf_counter()
    jax.block_until_ready(train(key))
    finish(steps, time.perf_counter() - started, sum(compiling))
