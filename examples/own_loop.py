"""Learn inside your own loop, for a robot or a simulator that cannot be wrapped."""

import gymnasium

import canter

robot = gymnasium.make("CartPole-v1")  # Stands in for yours.
agent = canter.Agent(robot.observation_space, robot.action_space, algo="ppo", steps=10_000)

observation, _ = robot.reset(seed=0)
for _ in range(10_000):
    action = agent.act(observation)
    observation, reward, terminated, truncated, _ = robot.step(action)
    agent.observe(reward, observation, terminated, truncated)
    if terminated or truncated:
        observation, _ = robot.reset()

agent.save("runs/robot", force=True)  # canter.Agent.load("runs/robot") carries on from here.
print(canter.evaluate(agent.policy, "CartPole-v1", episodes=5))
