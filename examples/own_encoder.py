"""Your own encoder: here a Flax module (pip install flax). Any init/apply pair fits."""

import flax.linen as nn

import canter


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, observations):  # [batch, 4] to [batch, 32]
        return nn.gelu(nn.LayerNorm()(nn.Dense(32)(observations)))


run = canter.train("CartPole-v1", encoder=Encoder(), steps=20_000)
policy = canter.load(run.run_dir, encoder=Encoder())  # It is code, so it is passed again.
print(canter.evaluate(policy, "CartPole-v1", episodes=5))
