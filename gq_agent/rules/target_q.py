"""Q-learning with a target network (Zhang, Yao and Whiteson 2021), without their projections."""

from gq_agent.rules.rule import Rule, Step, Vector


class TargetQ(Rule):
    """θ += α [δ φ − η θ] with δ bootstrapped from θ̄, and θ̄ += τ (θ − θ̄).

    `lag` is θ − θ̄, which shrinks where θ̄ would have to move. A ridge η above 0 visits every weight.
    """

    name, title = "target-q", "Target Q"
    vectors = stepped = ("theta", "lag")
    lazy = ("lag",)
    constants = {"tau": 0.01, "ridge": 0.0}

    @staticmethod
    def update(step: Step, theta: Vector, lag: Vector, alpha: float, tau: float, ridge: float) -> float:
        delta = step.reward - step.q + step.discount * step.backup(theta.plus(-1.0, lag)).value
        lag.scale(1.0 - tau)
        if ridge:
            lag.add(-alpha * ridge, theta)
            theta.add(-alpha * ridge, theta)
        theta.add(alpha * delta, step.phi)
        lag.add(alpha * delta, step.phi)
        return delta
