"""Times Canter on one workload: an ordinary run, with its logs."""

import canter
from benchmarks.peers.protocol import arguments, finish, watch_jax_compile

if __name__ == "__main__":
    _, env, steps, settings = arguments()
    compiling, rows = watch_jax_compile(), []
    plain = {"preset": False, "eval_every": 0, "final_episodes": 1, "quiet": True}
    canter.train(env, steps=steps, callback=rows.append, **plain, **settings)
    # The warm-up and the first update are not timed.
    first, *_, last = (row for row in rows if row["step"] > settings.get("warmup_steps", 0))
    finish(last["step"] - first["step"], last["seconds"] - first["seconds"], sum(compiling))
