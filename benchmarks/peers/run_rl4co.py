"""Trains RL4CO's attention model on 20 cities until its tours average 4.2. Argument: the seed."""

import sys
from typing import Any

import lightning
import torch
from rl4co.envs import TSPEnv
from rl4co.models import AttentionModel
from rl4co.utils import RL4COTrainer


class UntilGood(lightning.Callback):
    def __init__(self, env: TSPEnv) -> None:
        self._env, self._instances = env, env.reset(batch_size=[300])

    def on_train_batch_end(self, trainer: Any, model: Any, *_: Any) -> None:
        if trainer.global_step % 5 == 0:
            with torch.no_grad():
                tours = model.policy.eval()(
                    self._instances.clone(), self._env, decode_type="greedy"
                )
            model.policy.train()
            print(trainer.global_step, length := -tours["reward"].mean().item(), flush=True)
            if length <= 4.2:
                raise SystemExit


if __name__ == "__main__":
    lightning.seed_everything(int(sys.argv[1]))
    env = TSPEnv(generator_params={"num_loc": 20})
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = RL4COTrainer(
        accelerator="cpu", precision="32-true", callbacks=[UntilGood(env)], **quiet
    )
    trainer.fit(AttentionModel(env))
