"""Greedy-GQ (Maei, Szepesvári, Bhatnagar and Sutton 2010), and QRC (Ghiassian et al. 2020)."""

from gq_agent.rules.rule import Rule, Step, Vector
from gq_agent.rules.traces import tree_backup_trace


class GreedyGQ(Rule):
    """With λ = 0 and κ = 0, e is φ and these are equations 13 and 14 of Wang and Zou (2020).

    δ = r + γ′ V̄(s′) − θ·φ
    θ += α [δ e − γ′ (ω·e) (φ̂′ − c)]     (13)
    ω += β [δ e − (ω·φ) φ − κ ω]         (14)
    """

    name, title = "greedy-gq", "Greedy-GQ"
    vectors, lazy = ("theta", "omega"), ("omega",)
    rates = {"alpha": 1.0, "beta": 0.1}
    constants = {"regularization": 0.0}
    uses_trace = guarded = True

    @staticmethod
    def update(step: Step, theta: Vector, omega: Vector, alpha: float, beta: float, regularization: float) -> float:
        backup = step.backup(theta)
        delta = step.reward - step.q + step.discount * backup.value
        e = tree_backup_trace(step)
        theta.add(alpha * delta, e)
        omega_phi = omega.dot(step.phi)
        omega_e = omega.dot(e) if step.trace_decay else omega_phi
        theta.add(-alpha * step.discount * omega_e, backup.gradient_beyond_trace())

        # ω must see the error that the bound hides.
        unbounded_delta = delta + step.discount * backup.excess if backup.excess else delta
        if regularization:
            omega.scale(1.0 - beta * regularization)
        if step.trace_decay:
            omega.add(beta * unbounded_delta, e)
            omega.add(-beta * omega_phi, step.phi)
        else:
            omega.add(beta * (unbounded_delta - omega_phi), step.phi)
        return delta


class QRC(GreedyGQ):
    """Greedy-GQ with ω regularised: κ = 1 and β = α."""

    name, title = "qrc", "QRC"
    rates = {"alpha": 1.0, "beta": 1.0}
    constants = {"regularization": 1.0}
    guarded = False
