"""The update rule: equations 13 and 14 of Wang and Zou (2020), with traces (λ) and regularisation (κ).

    δ = r + γ′ V̄(s′) − θ·φ                    γ′ = 0 if the step terminated, else γ
    e = φ + γ λ π(a|s) e
    c = λ Σₐ b(a|s′) π(a|s′) φ(s′,a)           0 on a truncated step
    θ += α [δ e − γ′ (ω·e) (φ̂′ − c)]           (13), with φ̂′ = ∇V̄(s′)
    ω += β [δ e − (ω·φ) φ − κ ω]               (14)

Without ω this is Q-learning.
"""

from __future__ import annotations

from gq_agent.core.behavior import behavior_code, rate
from gq_agent.core.jit import Compiled, Record, Scratch, inline, once, scratch
from gq_agent.core.memory import ALPHA, BETA, DIVERGED, Memory, Spec
from gq_agent.core.traces import trace_code
from gq_agent.features.encoder import feature_code
from gq_agent.policies import policy_code

OVERFLOW = 1e60  # leaves room to square the weights, and to divide them by ω's smallest scale
_SMALLEST_SCALE = 1e-150


@inline
def _shrink_omega(memory: Memory, factor: float) -> None:
    status = memory.status[0]
    status.omega_scale *= factor
    if abs(status.omega_scale) < _SMALLEST_SCALE:
        for index in range(len(memory.omega)):
            memory.omega[index] *= status.omega_scale
        status.omega_scale = 1.0


@once
def update_code(spec: Spec) -> Compiled:
    n_actions = spec.layout.n_actions
    corrected, traced, regularized = spec.corrected, spec.traced, spec.regularized
    _, _, dot, add, action_values = feature_code(spec.layout, spec.masked)
    target_probabilities, backup = policy_code(spec.target, n_actions, spec.masked)
    behavior_probabilities = behavior_code(spec).probabilities
    follow_trace = trace_code(spec)

    @inline
    def subtract_continuation(memory: Memory, after: Record, next_q: Scratch, slope: Scratch) -> None:
        """Turn φ̂′'s coefficients into those of φ̂′ − c."""
        status = memory.status[0]
        behavior, target = scratch(n_actions), scratch(n_actions)
        behavior_probabilities(memory, after, next_q, behavior)
        target_probabilities(next_q, status.target_parameter, target)
        for action in range(n_actions):
            slope[action] -= status.trace_decay * behavior[action] * target[action]

    @inline
    def update(
        memory: Memory,
        lane: int,
        before: Record,
        q: Scratch,
        action: int,
        reward: float,
        after: Record,
        terminated: bool,
        truncated: bool,
    ) -> int:
        """Learn from one transition. `q` holds the current action values of `before`."""
        status, tables, theta, omega = memory.status[0], memory.tables, memory.theta, memory.omega
        alpha, beta = rate(status, ALPHA), rate(status, BETA)
        next_q, slope = scratch(n_actions), scratch(n_actions)  # φ̂′ = Σₐ slopeₐ φ(s′,a)

        action_values(tables, after, theta, next_q)
        next_value = backup(next_q, status.target_parameter, slope)
        delta = reward - q[action]
        if not terminated:
            delta += status.gamma * next_value
        old_scale = status.omega_scale if regularized else 1.0
        omega_phi = dot(tables, before, action, omega) * old_scale if corrected else 0.0
        if not (abs(delta) + abs(omega_phi)) * (1.0 + alpha + beta) < OVERFLOW:
            return DIVERGED
        if regularized and beta * status.regularization > 2.0:  # shrinking would make ω grow
            return DIVERGED
        status.td_error_sum += abs(delta)

        if regularized:
            _shrink_omega(memory, 1.0 - beta * status.regularization)
            beta /= status.omega_scale
        if traced:
            omega_trace = follow_trace(memory, lane, before, q, action, alpha * delta, beta * delta)
            omega_trace *= old_scale
            if corrected:
                add(tables, before, action, omega, -beta * omega_phi)
                if not (terminated or truncated):
                    subtract_continuation(memory, after, next_q, slope)
        else:  # e = φ
            omega_trace = omega_phi
            if corrected:
                add(tables, before, action, omega, beta * (delta - omega_phi))
            add(tables, before, action, theta, alpha * delta)
        if corrected and not terminated:
            correction = -alpha * status.gamma * omega_trace
            for next_action in range(n_actions):
                if slope[next_action] != 0.0:
                    add(tables, after, next_action, theta, correction * slope[next_action])
        return 0

    return update
