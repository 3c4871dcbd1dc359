"""Hashing whole numbers. Saved models depend on these results, so they must never change."""

from typing import Any

import numpy as np

_ODD = np.uint64(0x9E3779B97F4A7C15)


def mix(key: Any, value: Any) -> Any:
    """A key for `value` after `key`: for two arrays, or in compiled code for two numbers."""
    key = (np.uint64(key) + np.uint64(value) + np.uint64(1)) * _ODD
    return key ^ (key >> np.uint64(29))
