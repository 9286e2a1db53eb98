import numpy as np
import pytest

from canter.algorithms.ppo import PPO
from canter.config.settings import PPOSettings
from canter.unity import losses


def test_ppos_losses_are_sizes_over_all_minibatches_of_all_epochs():
    algorithm = PPO(
        PPOSettings(num_envs=1, rollout_steps=4, batch_size=2, epochs=2), None, dense=False
    )
    steps = {"policy_loss": np.float32([1, -1, 3, -3]), "value_loss": np.float32([8, 6, 4, 2])}
    metrics = losses.with_tags(algorithm).summarize(steps)
    assert losses.tagged("ppo", metrics) == {"Losses/Policy Loss": 2, "Losses/Value Loss": 5}
    assert not losses.with_tags(algorithm).dense
    assert losses.untagged(metrics) == algorithm.summarize(steps)


@pytest.mark.parametrize("updates", [0, 5])
def test_sacs_policy_loss_keeps_its_sign_and_its_q_losses_are_halved(updates):
    metrics = {"policy_loss": -3, "q1_loss": 4, "q_value": 1, "updates": updates}
    expected = {"Losses/Policy Loss": -3, "Losses/Q1 Loss": 2} if updates else {}
    assert losses.tagged("sac", metrics) == {"Policy/Extrinsic Value": 1, **expected}
