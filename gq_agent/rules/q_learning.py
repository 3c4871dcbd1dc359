"""Q-learning (Watkins 1989)."""

from gq_agent.rules.rule import Rule, Step, Vector
from gq_agent.rules.traces import tree_backup_trace


class QLearning(Rule):
    """Watkins's Q(λ) for a greedy target; Expected SARSA with tree backup for another."""

    name, title = "q-learning", "Q-learning"
    uses_trace = True

    @staticmethod
    def update(step: Step, theta: Vector, alpha: float) -> float:
        delta = step.reward - step.q + step.discount * step.backup(theta).value
        theta.add(alpha * delta, tree_backup_trace(step))
        return delta
