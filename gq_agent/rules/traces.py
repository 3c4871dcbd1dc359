"""The traces that several rules share."""

from gq_agent.compiler.jit import inline
from gq_agent.rules.rule import Step, Trace


@inline
def tree_backup_trace(step: Step) -> Trace:
    """e ← γλ π(a|s) e + φ, which needs no importance ratio. With λ = 0 it is φ."""
    step.trace.decay(step.gamma * step.trace_decay * step.target_probability() if step.trace_decay else 0.0)
    step.trace.add(1.0)
    return step.trace


@inline
def importance_trace(step: Step, ratio: float, emphasis: float) -> Trace:
    """e ← ρ (γλ e + emphasis · x)."""
    step.trace.decay(ratio * step.gamma * step.trace_decay)
    step.trace.add(ratio * emphasis)
    return step.trace
