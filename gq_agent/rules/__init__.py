"""The update rules. Importing a rule's module registers it."""

from gq_agent.rules import batched, double_q, greedy_gq, prediction, q_learning, sarsa, target_q
from gq_agent.rules.rule import Rule, RuleLike, as_rule

__all__ = [
    "Rule",
    "RuleLike",
    "as_rule",
    "batched",
    "double_q",
    "greedy_gq",
    "prediction",
    "q_learning",
    "sarsa",
    "target_q",
]
