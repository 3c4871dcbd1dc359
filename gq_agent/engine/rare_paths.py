"""The rare paths of a step: faults, new extremes of reward, and the ends of episodes.

In vector lanes every path is paid for at every step. So there a step is first tried with the rare paths left out.
A run that met one throws that try away, and makes the step again by itself.
"""

from gq_agent.compiler.intrinsics import rarely
from gq_agent.compiler.jit import Compiled, Record, inline


@inline
def _in_lanes(status: Record, condition: bool) -> bool:
    if status.skips_rare_paths:
        status.met_rare_path |= condition
        return False
    return rarely(condition)


@inline
def _alone(status: Record, condition: bool) -> bool:
    return rarely(condition)


def rare_path_code(in_lanes: bool) -> Compiled:
    """(a question's status, condition): whether to take a rare path now."""
    return _in_lanes if in_lanes else _alone
