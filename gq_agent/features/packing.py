"""Gymnasium spaces as JSON and arrays, so that a saved model can predict with no environment."""

import numpy as np
from gymnasium import spaces

from gq_agent.features.spaces import OneHotSpace
from gq_agent.spaces.observations import is_text
from gq_agent.support.aliases import Json

type Arrays = dict[str, np.ndarray]


def prefixed(arrays: Arrays, prefix: str) -> Arrays:
    return {prefix + name: value for name, value in arrays.items()}


def section(arrays: Arrays, prefix: str) -> Arrays:
    """Undoes `prefixed`, and leaves out the other arrays."""
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def pack_space(space: spaces.Space, arrays: Arrays, name: str) -> Json:
    """The space's description. Its bounds go into `arrays`, under names that start with `name`."""
    packed: Json = {"type": "other"}
    if isinstance(space, spaces.Discrete):
        packed = {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif is_text(space):
        packed = {"type": "Text"}
    elif isinstance(space, spaces.Tuple):
        packed = {"type": "Tuple", "parts": [pack_space(part, arrays, f"{name}.{i}") for i, part in enumerate(space)]}
    elif isinstance(space, spaces.Dict):
        parts = [pack_space(part, arrays, f"{name}.{i}") for i, part in enumerate(space.values())]
        packed = {"type": "Dict", "keys": list(space.keys()), "parts": parts}
    elif isinstance(space, spaces.Box):
        packed = {"type": "OneHot" if isinstance(space, OneHotSpace) else "Box"}
        arrays[name] = np.array([space.low, space.high])
    elif isinstance(space, spaces.MultiDiscrete):
        packed, arrays[name] = {"type": "MultiDiscrete"}, np.array([space.nvec, space.start])
    elif isinstance(space, spaces.MultiBinary):
        packed, arrays[name] = {"type": "MultiBinary"}, np.zeros(space.shape, bool)
    return packed


def unpack_space(packed: Json, arrays: Arrays, name: str) -> spaces.Space:
    parts = [unpack_space(part, arrays, f"{name}.{i}") for i, part in enumerate(packed.get("parts", ()))]
    match packed["type"]:
        case "Discrete":
            return spaces.Discrete(packed["n"], start=packed["start"])
        case "Text":
            return spaces.Text(1)
        case "Tuple":
            return spaces.Tuple(parts)
        case "Dict":
            return spaces.Dict(list(zip(packed["keys"], parts, strict=True)))
        case "Box" | "OneHot":
            low, high = map(np.asarray, arrays[name])
            return (spaces.Box if packed["type"] == "Box" else OneHotSpace)(low, high, low.shape, low.dtype.type)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(arrays[name][0], start=arrays[name][1])
        case "MultiBinary":
            return spaces.MultiBinary(arrays[name].shape)
        case "other":
            return spaces.Space()
    raise ValueError(f"unknown space {packed['type']!r}")


def same_space(ours: spaces.Space, theirs: spaces.Space) -> bool:
    """Whether observations mean the same. Number types may differ, and a side left open matches any bound."""
    if isinstance(ours, spaces.Dict) and isinstance(theirs, spaces.Dict):  # read by key, so their order is no matter
        return ours.keys() == theirs.keys() and all(same_space(part, theirs[key]) for key, part in ours.items())
    if isinstance(ours, spaces.Tuple) and isinstance(theirs, spaces.Tuple):
        return len(ours) == len(theirs) and all(map(same_space, ours, theirs, strict=True))
    our_arrays: Arrays = {}
    their_arrays: Arrays = {}
    return pack_space(ours, our_arrays, "") == pack_space(theirs, their_arrays, "") and all(
        bounds.shape == their_arrays[name].shape and np.all(np.isclose(bounds, their_arrays[name]) | np.isinf(bounds))
        for name, bounds in our_arrays.items()
    )
