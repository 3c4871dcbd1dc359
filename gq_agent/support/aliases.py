"""Names for the kinds of value that many modules pass around."""

from __future__ import annotations

import os
from typing import Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
Observation: TypeAlias = Any  # whatever the observation space holds, or a batch of that
Action: TypeAlias = Any  # whatever the action space holds
Json: TypeAlias = dict[str, Any]  # text, numbers, and lists and dicts of those
Options: TypeAlias = dict[str, Any]  # keyword arguments on their way to another function
Info: TypeAlias = dict[str, Any]  # what an environment reports beside an observation
SB3: TypeAlias = Any  # an object of Stable-Baselines3's, whose types cannot be imported without torch
Matrix: TypeAlias = Any  # a NumPy array or a SciPy sparse one
Native: TypeAlias = Any  # a value of numba's or LLVM's own, or one that exists only in compiled code
