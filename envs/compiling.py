"""How this package's dynamics are compiled."""

from pathlib import Path

import numba

from gq_agent.core.jit import source_digest

CACHE_KEY = source_digest(Path(__file__).parent)

# Pasted into the loops that call it, with no reference counting and no check for division by zero.
compiled = numba.njit(forceinline=True, error_model="numpy", _nrt=False)
