"""Double Q-learning (van Hasselt 2010)."""

from gq_agent.rules.rule import Rule, Step, Vector


class DoubleQ(Rule):
    """Two estimates, θ + `gap` and θ − `gap`, whose mean θ acts. A coin picks the one that learns and chooses a′."""

    name, title = "double-q", "Double Q"
    vectors = stepped = ("theta", "gap")

    @staticmethod
    def update(step: Step, theta: Vector, gap: Vector, alpha: float) -> float:
        side = 1.0 if step.uniform() < 0.5 else -1.0
        learner, judge = theta.plus(side, gap), theta.plus(-side, gap)
        next_value = step.bounded(judge.dot(step.backup(learner).expected_phi()))
        delta = step.reward + step.discount * next_value - (step.q + side * gap.dot(step.phi))
        theta.add(alpha * delta / 2, step.phi)  # together, these move the learner by α δ φ and leave the judge
        gap.add(side * alpha * delta / 2, step.phi)
        return delta
