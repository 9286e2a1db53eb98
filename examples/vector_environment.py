"""A ready vector environment, and a callback that stops the run."""

import gymnasium

import canter


def good_enough(metrics):
    return metrics["mean_return"] > 100


envs = gymnasium.make_vec("CartPole-v1", num_envs=16)
print(canter.train(envs, callback=good_enough))
envs.close()
