"""Saying in words what has gone wrong with learning."""

from __future__ import annotations

from gq_agent.engine.state import AgentState
from gq_agent.engine.weights import norm
from gq_agent.training.diagnostics import Estimate, Exact

_UNEXPLAINED = 0.25  # J as a share of J at θ = 0, above which little has been learnt
_LONG_ENOUGH = 10_000  # updates


def divergence(state: AgentState) -> str | None:
    weights, guard = state.weights, state.weights.guard
    if not weights.diverged:
        return None
    met = (
        f"a value reached {guard['diverged_value']:.3g}, far beyond what the rewards allow, and "
        if guard["diverged_value"]
        else ""
    )
    return f"The weights are diverging: {met}‖θ‖ = {norm(weights.theta):.3g}."


def no_solution(state: AgentState, diagnostics: Exact | Estimate | None) -> str | None:
    """At its full strength the correction descends J. If J stays high all the same, it has no low point near."""
    settings, weights = state.settings, state.weights
    corrected = "omega" in weights.names and (weights.fully_corrected or not settings.guarded)
    if not (corrected and diagnostics) or state.linear.encoder.aggregating or weights.clock["updates"] < _LONG_ENOUGH:
        return None
    share = diagnostics.unexplained()
    if share is None or share < _UNEXPLAINED:
        return None
    return (
        f"Learning stayed bounded, but J is still {share:.0%} of what it is with all weights at 0. These features seem "
        "to hold no solution under this behaviour policy, so trust neither the values nor the policy. "
        "Use richer features, or a behaviour policy nearer to the target."
    )
