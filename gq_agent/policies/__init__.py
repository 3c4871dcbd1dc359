"""Target and behaviour policies."""

from gq_agent.policies.builtin import EpsilonGreedy, Greedy, Mellowmax, Softmax
from gq_agent.policies.policy import Policy, PolicyCode

__all__ = ["EpsilonGreedy", "Greedy", "Mellowmax", "Policy", "PolicyCode", "Softmax"]
