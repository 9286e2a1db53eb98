"""Multi-agent posthumous credit assignment (MA-POCA, Cohen et al. 2021, arXiv 2111.05992).

The actor and its objective are PPO's. The reward is the whole group's, and the critic attends to an
agent's mates. It gives the value V, from what they all see, and the counterfactual baseline B,
which also knows what the mates did. The advantage G - B thus shows what an agent's own action
added.

An agent that dies goes on with the returns of a mate, so it is credited with what its group earns
afterwards. In the paper it gets only the critic's estimate of that.

So POCA is PPO's update, with the critic of learning/critics/group.py, which its settings choose.
"""

from canter.algorithms.ppo import PPO

POCA = PPO
