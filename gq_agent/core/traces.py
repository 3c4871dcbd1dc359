"""Eligibility traces, in time proportional to their live entries.

A trace is a list of (weight index, value) times one scale, so decaying it is a single product.
"""

from __future__ import annotations

import math

import numpy as np

from gq_agent.core.jit import Compiled, Record, Scratch, inline, once, rarely, scratch
from gq_agent.core.memory import Memory, Spec
from gq_agent.features.encoder import feature_code
from gq_agent.policies import policy_code

CUTOFF = 1e-6  # an entry is dropped below this share of the largest entry of the newest φ
_SWEEP_BELOW = 0.125  # small entries are looked for each time that the trace has decayed this much


def capacity(n_weights: int, n_active: int, decay: float, n_lanes: int) -> int:
    """The length of a lane's trace array: a power of two.

    One lane has a slot for every weight. Many have room only for what can be live, so that memory does not
    grow as lanes × weights; two weights may then share a slot, which at worst lists one of them twice.
    """
    needed = n_weights + n_active
    if n_lanes > 1 and decay < 1:
        lifetime = math.log(CUTOFF * _SWEEP_BELOW * (1 - decay)) / math.log(max(decay, 0.5))
        needed = min(needed, 4 * n_active * math.ceil(lifetime))
    return 1 << needed.bit_length()


@inline
def _sweep(trace: np.ndarray, size: int, scale: float, threshold: float) -> int:
    """Fold the scale into the entries, drop the small ones, and return how many are left."""
    kept, wrap = np.uint32(0), np.uint32(len(trace) - 1)
    for position in range(size):
        index, value = trace[position].index, trace[position].value * scale
        trace[kept].index, trace[kept].value = index, value
        trace[index & wrap].slot = kept
        kept = np.uint32(kept + (abs(value) > threshold))
    return kept  # type: ignore[return-value]


@once
def trace_code(spec: Spec) -> Compiled:
    n_actions, n_active, feature_scale = spec.layout.n_actions, spec.layout.n_active, spec.layout.scale
    corrected = spec.corrected
    entry = feature_code(spec.layout, spec.masked).entry
    target_probabilities = policy_code(spec.target, n_actions, spec.masked).probabilities

    @inline
    def follow_trace(
        memory: Memory, lane: int, visit: Record, q: Scratch, action: int, theta_step: float, omega_step: float
    ) -> float:
        """e ← φ + γλπ(a|s) e; then θ += theta_step · e and ω += omega_step · e. Returns the old ω·e."""
        status, state, trace = memory.status[0], memory.lanes[lane], memory.traces[lane]
        target = scratch(n_actions)
        target_probabilities(q, status.target_parameter, target)
        scale = state.trace_scale * status.gamma * status.trace_decay * target[action]
        size = state.trace_size
        if scale == 0.0:
            size, scale = np.uint32(0), 1.0
        elif scale < _SWEEP_BELOW:
            largest = 0.0
            for k in range(n_active):
                largest = max(largest, abs(entry(memory.tables, visit, action, k)[1]))
            size, scale = _sweep(trace, size, scale, CUTOFF * largest), 1.0

        threshold = CUTOFF
        while rarely(size + n_active >= len(trace)):  # only with features of very different sizes
            size, scale, threshold = _sweep(trace, size, scale, threshold), 1.0, 16 * threshold

        gain, wrap = 1.0 / scale, np.uint32(len(trace) - 1)
        for k in range(n_active):
            index, value = entry(memory.tables, visit, action, k)
            # A slot is believed only if it points back, so slots never need clearing.
            slot = trace[index & wrap].slot
            live = (slot < size) & (trace[slot].index == index)
            slot = slot if live else size
            trace[slot].value = (trace[slot].value if live else 0.0) + gain * value
            trace[slot].index = index
            trace[index & wrap].slot = slot
            size = np.uint32(size + (not live))
        state.trace_size, state.trace_scale = size, scale

        scale *= feature_scale
        theta_step, omega_step = theta_step * scale, omega_step * scale
        theta, omega, omega_trace = memory.theta, memory.omega, 0.0
        for position in range(size):
            weight, eligibility = trace[position].index, trace[position].value
            theta[weight] += theta_step * eligibility
            if corrected:
                omega_trace += omega[weight] * eligibility
                omega[weight] += omega_step * eligibility
        return omega_trace * scale

    return follow_trace
