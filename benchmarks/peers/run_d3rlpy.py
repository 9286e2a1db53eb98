"""Trains d3rlpy's IQL as its own reproduction does, on one thread. Arguments: env, logs, steps."""

import sys
import time

import d3rlpy
import gymnasium
import numpy as np
import torch

if __name__ == "__main__":
    env, logs, steps = gymnasium.make(sys.argv[1]), np.load(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(1)
    d3rlpy.seed(0)
    ends, is_last = logs["terminated"] > 0, np.diff(logs["episode"], append=-1) != 0
    arrays = (logs[key].astype(np.float32) for key in ("observations", "actions", "reward"))
    dataset = d3rlpy.dataset.MDPDataset(*arrays, ends, is_last & ~ends)
    iql = d3rlpy.algos.IQLConfig(
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        actor_optim_factory=d3rlpy.optimizers.AdamFactory(
            lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=steps)
        ),
    ).create()
    started = time.perf_counter()
    iql.fit(
        dataset,
        steps,
        steps,
        show_progress=False,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    )
    speed, score = (
        steps / (time.perf_counter() - started),
        d3rlpy.metrics.evaluate_qlearning_with_environment(iql, env, 20),
    )
    print(f"d3rlpy {score:.0f} at {speed:.0f} steps a second")
