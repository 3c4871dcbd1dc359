"""The rare paths of a step: faults, alarms, new extremes of reward, and the ends of episodes.

In vector lanes every path is paid for at every step. So there a step is first tried `in_haste`, with the rare paths
left out. A run that needed one throws that try away, and makes the step again by itself.
"""

from __future__ import annotations

from gq_agent.compiler.intrinsics import rarely
from gq_agent.compiler.jit import Compiled, Record, inline, once


@once
def detour_code(in_lanes: bool) -> Compiled:
    """(status, condition): whether to take a rare path now."""

    @inline
    def detour(status: Record, condition: bool) -> bool:
        if status.in_haste:
            status.needs_detour |= condition
            return False
        return rarely(condition)

    return detour if in_lanes else inline(lambda status, condition: rarely(condition))
