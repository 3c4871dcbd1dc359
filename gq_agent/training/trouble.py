"""Saying in words what has gone wrong with learning."""

from collections.abc import Callable

from gq_agent.support.errors import DivergenceError
from gq_agent.support.matrices import norm
from gq_agent.training.learning_state import LearningState

_UNEXPLAINED = 0.25  # J as a share of J at θ = 0, above which little has been learnt
_LONG_ENOUGH = 10_000  # updates


def overflow(learning: LearningState, step: int) -> DivergenceError:
    settings = learning.settings
    advice = "Lower " + " or ".join(f"{name} (now {learning.rate(name):.3g})" for name in settings.rates)
    if settings.network:
        advice += ", or leave them at their defaults"
    elif "omega" in settings.rule.vectors:
        advice += ", or scale the features to norm 1"
    else:
        advice += f"; if {settings.rule.title} diverges at any step size, use a gradient rule such as Greedy-GQ or TDC"
    if learning.task.status["settings"]["trace_decay"]:
        advice += "; a lower trace_decay helps too"
    return DivergenceError(
        f"The weights diverged at step {step:,}, with ‖θ‖ = {norm(learning.task.theta):.3g}. {advice}. "
        "The last finite weights are kept.",
        step,
    )


def divergence(learning: LearningState) -> str | None:
    if not learning.task.diverged:
        return None
    value = learning.task.guard["diverged_value"]
    met = f"a value reached {value:.3g}, far beyond what the rewards allow, and " if value else ""
    return f"The weights are diverging: {met}‖θ‖ = {norm(learning.task.theta):.3g}."


def no_solution(learning: LearningState, measure_unexplained: Callable[[], float | None]) -> str | None:
    """At its full strength the correction descends J. If J stays high all the same, it has no low point near."""
    task = learning.task
    corrected = "omega" in task.names and (task.fully_corrected or not learning.settings.guarded)
    if not corrected or learning.settings.network or learning.basis.encoder.aggregating or task.updates < _LONG_ENOUGH:
        return None
    share = measure_unexplained()
    if share is None or share < _UNEXPLAINED:
        return None
    return (
        f"Learning stayed bounded, but J is still {share:.0%} of what it is with all weights at 0. These features seem "
        "to hold no solution under this behaviour policy, so trust neither the values nor the policy. "
        "Use richer features, or a behaviour policy nearer to the target."
    )
