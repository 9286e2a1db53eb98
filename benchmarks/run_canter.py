"""Times Canter on one workload: a whole ordinary run, with its logs and its checkpoint."""

from protocol import arguments, finish, watch_jax_compile

import canter

if __name__ == "__main__":
    _, env, steps, settings = arguments()
    compiling = watch_jax_compile()
    run = canter.train(
        env, steps=steps, preset=False, eval_every=0, final_episodes=1, quiet=True, **settings
    )
    finish(run.steps, run.steps / run.steps_per_second, sum(compiling))
