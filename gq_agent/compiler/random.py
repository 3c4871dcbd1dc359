"""Random numbers for compiled code: SplitMix64 (Steele, Lea and Flood 2014).

Its state is one counter, so a draw can be looked at without being used up, and saved as an integer.
"""

import numpy as np

from gq_agent.compiler.jit import standalone

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
_MIX_2 = np.uint64(0x94D049BB133111EB)


@standalone
def uniform_at(counter: int) -> float:
    """The draw in [0, 1) at one position of the stream."""
    bits = np.uint64(counter) * _STRIDE
    bits = (bits ^ (bits >> np.uint64(30))) * _MIX_1
    bits = (bits ^ (bits >> np.uint64(27))) * _MIX_2
    bits ^= bits >> np.uint64(31)
    return float(np.int64(bits >> np.uint64(11)) * 2.0**-53)


@standalone
def uniform(rng: np.ndarray) -> float:
    """The next draw in [0, 1) from `rng`, an int64 array of length 1. For use in compiled dynamics."""
    rng[0] += 1
    return uniform_at(rng[0])


def new_counter(generator: np.random.Generator) -> int:
    """A starting position, far enough from the end of int64 never to overflow."""
    return int(generator.integers(2**62))
