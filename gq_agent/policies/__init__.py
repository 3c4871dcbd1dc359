"""Target and behaviour policies."""

from gq_agent.policies.builtin import EpsilonGreedy, Explorer, Greedy, HeldEpsilonGreedy, Mellowmax, Softmax
from gq_agent.policies.policy import Policy, PolicyCode

__all__ = ["EpsilonGreedy", "Explorer", "Greedy", "HeldEpsilonGreedy", "Mellowmax", "Policy", "PolicyCode", "Softmax"]
