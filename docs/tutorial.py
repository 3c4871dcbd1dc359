# %% [markdown]
# # Tutorial
#
# You will train an agent and read its curves, watch Q-learning diverge, drive a car up a hill, and compare algorithms.
# You need to know what a state, an action and a reward are. The code runs in about a minute, most of it compiling.
#
# This is also a [notebook](tutorial.ipynb). In a clone, `pip install . jupyterlab` installs what it needs.
#
# ## 1. Train on MDP3
#
# An agent learns *action values*: Q(s, a) is the reward that it expects to collect after taking action a in state s,
# with each later step counted γ times as much as the one before. Here Q is *linear*: Q(s, a) = θ·φ(s, a). The
# *features* φ are a fixed vector of numbers that describes s and a, and the *weights* θ are what is learnt.
#
# MDP3 is a small Markov decision process (MDP) from Wang and Zou's paper. It has four states, two actions and two
# features. The agent acts at random, yet it learns the values of another policy, which prefers the actions that look
# better. That is *off-policy* learning: the *behaviour policy* makes the data, and the *target policy* is learnt about.
#
# After each step, θ moves a little. The *step size* α says how far.

# %%
from IPython.display import Image

from gq_agent import GreedyGQAgent, compare, evaluate, train

run = train("MDP3", steps=100_000, seed=0)
for tag in ("train/td_error", "exact/tracking_error", "exact/J"):
    print(f"{tag:22} {run['first'][tag]:.3g} → {run['last'][tag]:.3g}")
Image(run["picture"])

# %% [markdown]
# In a terminal, this run is `python train.py --env MDP3 --seed 0`, and `tensorboard --logdir logs` shows its curves.
#
# Three of them tell you whether learning works.
#
# - **The TD error** δ is the surprise of one step: the reward, plus γ times the next state's value, less Q(s, a). It
#   does not fall to 0. Two weights cannot fit eight values, and the next state is random.
# - **The objective J(θ)** measures the part of that error which the features could still remove. Greedy-GQ goes
#   downhill on J, so this is the curve that must fall. It is exact here, because MDP3's probabilities are known.
# - **The tracking error ‖ω − ω\*‖** is about a second vector, ω. J's slope depends on an average over many steps, ω\*.
#   ω is a running estimate of it, with a step size β of its own. A small error means that θ is well steered.
#
# The other panels show J's slope, and the length of θ.
#
# A small J says that learning has settled, and not that the values are right. Every step of MDP3 pays 1, so with
# γ = 0.95 every true value is 20, and all policies are equally good. Two random features cannot come near that.
#
# ## 2. Watch Q-learning diverge
#
# Q-learning just moves Q(s, a) towards the reward plus the next value. With a table of values that always works. With
# features, raising one value raises others too, and off-policy the errors can feed on themselves. Greedy-GQ is
# Q-learning plus a *correction*, computed from ω, that prevents this.
#
# Baird's counterexample has seven states and no reward at all, so every true value is 0. `compare` runs each algorithm
# on the same *seeds*, the numbers that fix a run's random choices.

# %%
report = compare("Baird", ["greedy-gq", "q-learning"], seeds=10, steps=20_000)
for name, result in report.summary["algorithms"].items():
    print(f"{name:11} diverged in {result['diverged']} of 10 runs, and J ends at {result['final_J'].mean:.3g}")
Image(report.pictures[0])

# %% [markdown]
# The vertical axes are logarithmic. Q-learning's weights grow without bound, which is what *diverge* means.
# Greedy-GQ sees the same data, and its J falls. Its values stay bounded, though they near 0 only very slowly.
#
# ## 3. Solve a control task
#
# In Mountain Car, a weak car must back up one hill to climb the other. Each step costs 1, and an *episode*, one try,
# is cut off after 200 steps. So the *return*, an episode's total reward, is −200 until the car finds the goal. About
# −110 counts as solved.
#
# The state is two real numbers: position and speed. By default the agent turns them into features by *tile coding*. It
# lays several shifted grids over the plane, and each grid says which of its tiles the state is in.

# %%
import gymnasium as gym

env = gym.make("MountainCar-v0")
agent = GreedyGQAgent(env, seed=0).learn(200_000)
print(agent.settings["features"])

observation, info = env.reset(seed=1)
total, over = 0.0, False
while not over:
    action, _ = agent.predict(observation)
    observation, reward, terminated, truncated, info = env.step(action)
    total, over = total + reward, terminated or truncated
print("One episode's return:", total)

# %% [markdown]
# A shifted grid needs one more tile a side, so with three actions that makes 16 × 11 × 11 × 3 weights.
#
# While it learns, the agent sometimes explores. `predict` never does: it gives the *greedy* action,
# the one with the highest value. One episode may be luck, so save the agent and let `evaluate` play a hundred.

# %%
agent.save("car.zip")
result = evaluate("car.zip", env="MountainCar-v0")
print("Mean return: {mean:.1f}, with a 95% interval from {low:.1f} to {high:.1f}".format(**result["return"]))
Image(result["picture"])

# %% [markdown]
# Position runs across, and speed up. On the left, the worst place to be is at rest in the valley. The yellow rim was
# never visited, so its values are still 0 and its actions mean nothing. On the right, the policy mostly pushes the way
# that the car is already moving, as you would on a swing: action 0 is left, and 2 is right.
#
# ## 4. Compare
#
# One run proves little, so compare over seeds. `gq/MountainCar-v0` has the same physics, compiled together with the
# agent, and runs many times faster than Gymnasium's own.

# %%
report = compare("gq/MountainCar-v0", seeds=10, steps=100_000)
print(report)
Image(report.pictures[0])

# %% [markdown]
# "Final, greedy" is how good the learnt policy is. The *area under the curve* is the mean return while learning, so it
# rewards learning early. A difference whose interval includes 0 may be chance.
#
# The first table says what ran. By default a rule gets *aids*: a bound on its values, a step size for each weight, an
# explorer, and centring. Textbook Greedy-GQ has none, as on MDP3 and Baird above. It ends as well, but learns later.
#
# Greedy-GQ and Q-learning differ only in the correction, and are about level. A strong correction slows learning, so by
# default it stays light until values keep passing what the rewards allow. Here they never do.
#
# ## Where next
#
# - Try another Gymnasium environment in place of `MountainCar-v0`. [Features and actions](features.md) says what the
#   agent then chooses. `evaluate` draws a picture only if the state is a grid or two numbers.
# - Tune a step size with a [sweep](experiments.md), or write [a problem of your own](own-problems.md).
# - Read [the update](algorithm.md) itself. It is five lines.
