"""Validation at the door: compiled code checks no bounds, so nothing reaches it unchecked."""

import difflib
import numbers
from collections.abc import Callable, Iterable

import numpy as np

from gq_agent.support import limits

PROBABILITY_SLACK = 0.0021  # lets thirds be typed as 0.333 and sixths as 0.167
ROUNDING = 1e-12  # how far below 0 a probability such as 1 - 0.9 - 0.1 may come out


def brief(value: object) -> str:
    """A repr that fits in a one-line error message."""
    text = " ".join(repr(value.item() if isinstance(value, np.generic) else value).split())
    return text if len(text) <= 80 else text[:77] + "..."


def suggestion(word: object, known: Iterable[str]) -> str:
    """The sentence that follows 'unknown X': the closest name, or the choices."""
    names = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), names, n=1)
    if close:
        return f"Did you mean {names[close[0]]!r}?"
    return f"Choose from {', '.join(list(names.values())[:12])}{', ...' if len(names) > 12 else '.'}"


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {brief(value)}")
    return bool(value)


def number(name: str, value: object, low: float = 0.0, high: float = limits.MAGNITUDE) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {brief(value)}")
    if not low <= value <= high:  # type: ignore[operator]
        wanted = f"at least {low:g}" if value < low and high == limits.MAGNITUDE else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {wanted}, not {brief(value)}")
    return float(value)


def count(name: str, value: object, low: int = 1, high: int = limits.STEPS) -> int:
    """A whole number. 1e6 counts as one, since that is how people write step counts."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {brief(value)}")
    if not low <= value <= high or value % 1:  # type: ignore[operator]
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {brief(value)}")
    return int(value)  # type: ignore[call-overload]


def optional_count(name: str, value: object) -> int | None:
    return None if value is None else count(name, value)


def within_limit(what: str, size: int, limit: int, advice: str = "") -> None:
    if size > limit:
        raise ValueError(f"{size:,} {what} is past the limit of {limit:,}. {advice}".strip())


def floats(name: str, value: object) -> np.ndarray:
    """`value` as a C-ordered float64 array, copied only if it is not one already."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a regular array of numbers, not {brief(value)}") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not {brief(value)}")
    within_limit(f"entries in {name}", array.size, limits.ARRAY_ENTRIES)
    return np.asarray(array, np.float64, order="C")


def finite_array(
    name: str, value: object, shape: tuple[int, ...] | None = None, largest: float = limits.MAGNITUDE
) -> np.ndarray:
    array = floats(name, value)
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if array.size and not -largest <= array.min() <= array.max() <= largest:
        where = np.argwhere(~(np.abs(array) <= largest))[0]
        raise ValueError(
            f"{name}{where.tolist() or ''} is {array[tuple(where)]}: it must be finite and within ±{largest:g}"
        )
    return array


def sums_to_one(totals: np.ndarray, describe: Callable[[int], str]) -> None:
    wrong = np.flatnonzero(np.abs(totals - 1) > PROBABILITY_SLACK)
    if wrong.size:
        raise ValueError(f"{describe(int(wrong[0]))} sum to {totals.flat[wrong[0]]:.6g}, not 1")


def distribution(name: str, value: object, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Probabilities along the last axis, rescaled to sum to 1."""
    array = finite_array(name, value, shape)
    if array.min() < -ROUNDING:
        raise ValueError(f"{name} has the negative probability {array.min():g}")
    array = np.maximum(array, 0.0)
    totals = array.sum(axis=-1, keepdims=True)
    sums_to_one(totals, lambda row: f"The probabilities of {name}" + (f" in state {row}" if array.ndim > 1 else ""))
    # Rows that are right to rounding stay as they are, so that checking twice changes nothing.
    return array / np.where(np.abs(totals - 1) < 1e-12, 1.0, totals)
