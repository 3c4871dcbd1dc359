"""Rules for the state values V(s) = θ·x(s) of a fixed target policy, learnt off-policy. x is `step.phi`."""

from gq_agent.compiler.jit import inline
from gq_agent.rules.rule import Rule, Step, Vector
from gq_agent.rules.traces import importance_trace


@inline
def _td_error(step: Step, theta: Vector) -> float:
    return step.reward - step.q + step.discount * step.bounded(theta.dot(step.next_phi))


class TD(Rule):
    """TD(λ) with importance ratios (Sutton 1988; Precup, Sutton and Singh 2000)."""

    name, title = "td", "TD"
    uses_trace = state_values = True

    @staticmethod
    def update(step: Step, theta: Vector, alpha: float) -> float:
        delta = _td_error(step, theta)
        theta.add(alpha * delta, importance_trace(step, step.importance_ratio(), 1.0))
        return delta


class TDC(Rule):
    """TDC, or GTD(λ) (Sutton et al. 2009; Maei 2011)."""

    name, title = "tdc", "TDC"
    vectors, lazy = ("theta", "omega"), ("omega",)
    rates = {"alpha": 1.0, "beta": 0.1}
    constants = {"regularization": 0.0}
    uses_trace = state_values = guarded = True

    @staticmethod
    def update(step: Step, theta: Vector, omega: Vector, alpha: float, beta: float, regularization: float) -> float:
        next_value = theta.dot(step.next_phi)
        delta = step.reward - step.q + step.discount * step.bounded(next_value)
        unbounded_delta = step.reward - step.q + step.discount * next_value  # ω must see what the bound hides
        e = importance_trace(step, step.importance_ratio(), 1.0)
        omega_e, omega_x = omega.dot(e), omega.dot(step.phi)
        theta.add(alpha * delta, e)
        theta.add(-alpha * step.discount * (1.0 - step.trace_decay) * omega_e, step.next_phi)
        if regularization:
            omega.scale(1.0 - beta * regularization)
        omega.add(beta * unbounded_delta, e)
        omega.add(-beta * omega_x, step.phi)
        return delta


class TDRC(TDC):
    """TDC with ω regularised (Ghiassian et al. 2020)."""

    name, title = "tdrc", "TDRC"
    rates = {"alpha": 1.0, "beta": 1.0}
    constants = {"regularization": 1.0}
    guarded = False


class GTD2(Rule):
    """GTD2 (Sutton et al. 2009), with no trace. Only ω learns from δ, so the bound has nothing to clip."""

    name, title = "gtd2", "GTD2"
    vectors = ("theta", "omega")
    rates = {"alpha": 1.0, "beta": 1.0}
    state_values = True

    @staticmethod
    def update(step: Step, theta: Vector, omega: Vector, alpha: float, beta: float) -> float:
        delta = step.reward - step.q + step.discount * theta.dot(step.next_phi)
        ratio = step.importance_ratio()
        omega_x = omega.dot(step.phi)
        theta.add(alpha * omega_x, step.phi)
        theta.add(-alpha * omega_x * step.discount * ratio, step.next_phi)
        omega.add(beta * (ratio * delta - omega_x), step.phi)
        return delta


class EmphaticTD(Rule):
    """Emphatic TD(λ) with an interest of 1 in every state (Sutton, Mahmood and White 2016)."""

    name, title = "emphatic-td", "Emphatic TD"
    uses_trace = state_values = True

    @staticmethod
    def amplification(gamma: float) -> float:
        return 1 / max(1 - gamma, 0.01)  # the mean of the follow-on trace

    @staticmethod
    def update(step: Step, theta: Vector, alpha: float) -> float:
        delta, ratio = _td_error(step, theta), step.importance_ratio()
        followon = 1.0 + step.gamma * step.carried
        emphasis = step.trace_decay + (1.0 - step.trace_decay) * followon
        theta.add(alpha * delta, importance_trace(step, ratio, emphasis))
        step.carry(ratio * followon)
        return delta
