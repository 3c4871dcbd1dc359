"""SARSA(λ) (Rummery and Niranjan 1994), and its true online form (van Seijen et al. 2016)."""

from gq_agent.rules.rule import Rule, Step, Vector


class Sarsa(Rule):
    """Learns the values of the behaviour policy. The trace accumulates, unless `replacing`."""

    name, title = "sarsa", "SARSA"
    constants = {"replacing": False}
    uses_trace = needs_next_action = True

    @staticmethod
    def update(step: Step, theta: Vector, alpha: float, replacing: float) -> float:
        delta = step.reward - step.q + step.discount * step.bounded(theta.dot(step.next_phi))
        e = step.trace
        e.decay(step.gamma * step.trace_decay)
        if replacing:
            e.replace()
        else:
            e.add(1.0)
        theta.add(alpha * delta, e)
        return delta


class TrueOnlineSarsa(Rule):
    """A Dutch trace, with which the weights are exactly those of the online λ-return algorithm."""

    name, title = "true-online-sarsa", "True online SARSA"
    uses_trace = needs_next_action = True

    @staticmethod
    def update(step: Step, theta: Vector, alpha: float) -> float:
        next_q = step.bounded(theta.dot(step.next_phi))
        delta = step.reward - step.q + step.discount * next_q
        drift = step.q - step.carried  # how far the last update moved this value
        e = step.trace
        e.decay(step.gamma * step.trace_decay)
        e.add(1.0 - alpha * e.dot_phi())
        theta.add(alpha * (delta + drift), e)
        theta.add(-alpha * drift, step.phi)
        step.carry(next_q)
        return delta
