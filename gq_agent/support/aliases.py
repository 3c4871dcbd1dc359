"""Names for the kinds of value that many modules pass around."""

import os
from typing import Any

type PathLike = str | os.PathLike[str]
type Observation = Any  # whatever the observation space holds, or a batch of that
type Action = Any  # whatever the action space holds
type Json = dict[str, Any]  # text, numbers, and lists and dicts of those
type Options = dict[str, Any]  # keyword arguments on their way to another function
type Info = dict[str, Any]  # what an environment reports beside an observation
type SB3 = Any  # an object of Stable-Baselines3's, whose types cannot be imported without torch
type Matrix = Any  # a NumPy array or a SciPy sparse one
type Native = Any  # a value of numba's or LLVM's own, or one that exists only in compiled code
