"""The behaviour policy and a question's target policy, at one visit."""

import numpy as np

from gq_agent.compiler.intrinsics import Scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.engine.question import BEHAVIOR, SUPPLIED, Context, ContextSpec, PolicyKind, RowFormat
from gq_agent.policies import PolicyCode
from gq_agent.policies.heads import head_policy_code


@inline
def scheduled(segment: Record, steps: int) -> float:
    """`Segment.at`, in compiled code."""
    return segment.value + segment.slope * (min(float(steps), segment.end) - segment.start)


@inline
def state_of(context: Context, visit: Record) -> np.uint32:
    """The row of `context.fixed` for a visit."""
    if len(context.fixed) > 1 and 0 <= visit.row[0] < len(context.fixed):  # then the row is a state's number
        return np.uint32(visit.row[0])
    return np.uint32(0)


@once
def _fixed_policy(kind: PolicyKind, role: int, row: RowFormat) -> PolicyCode:
    n_actions = row.n_actions
    masked = row.masked
    mask_start = row.n_values
    supplied = kind == SUPPLIED
    start = row.behavior_start if role == BEHAVIOR else row.target_start

    @inline
    def probabilities(context: Context, visit: Record, q: Scratch, parameter: float, out: Scratch) -> None:
        state = state_of(context, visit)
        for action in range(n_actions):
            out[action] = visit.row[start + action] if supplied else context.fixed[state, role, action]
        if masked:
            total = 0.0
            for action in range(n_actions):
                out[action] *= visit.row[mask_start + action] != 0
                total += out[action]
            for action in range(n_actions):
                out[action] = out[action] / total if total > 0 else 0.0

    @inline
    def backup(context: Context, visit: Record, q: Scratch, parameter: float, out: Scratch) -> float:
        probabilities(context, visit, q, parameter, out)
        value = 0.0
        for action in range(n_actions):
            value += out[action] * q[action] if out[action] > 0.0 else 0.0
        return value

    return PolicyCode(probabilities, backup)


def _at_visit(function: Compiled) -> Compiled:
    return inline(lambda context, visit, q, parameter, out: function(q, parameter, out))


@once
def policy_at_visit(spec: ContextSpec, kind: PolicyKind, role: int) -> PolicyCode:
    """As a `Policy`'s two functions, but for any kind, and with (context, visit) before their arguments."""
    if isinstance(kind, str):
        return _fixed_policy(kind, role, spec.row)
    return PolicyCode(*map(_at_visit, head_policy_code(kind, spec.heads, spec.row.masked)))


@once
def behavior_code(spec: ContextSpec) -> Compiled:
    """(context, visit, q, out): writes b(·|s)."""
    probabilities = policy_at_visit(spec, spec.behavior, BEHAVIOR).probabilities

    @inline
    def behavior(context: Context, visit: Record, q: Scratch, out: Scratch) -> None:
        probabilities(context, visit, q, scheduled(context.clock.exploration, context.clock.steps), out)

    return behavior
