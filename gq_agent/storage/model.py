"""Format version 1: which entry of the archive holds what."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import numpy as np
from gymnasium import spaces

from gq_agent import checks
from gq_agent.brain import Brain
from gq_agent.core.memory import EPISODE_WINDOW
from gq_agent.core.readout import Readout
from gq_agent.core.weights import Weights
from gq_agent.features.encoder import Encoder
from gq_agent.features.grid import GridEncoder
from gq_agent.features.observations import FunctionReader, Reader
from gq_agent.features.wrappers import OneHotReader, OneHotSpace
from gq_agent.offline.coverage import Coverage, CoverageReport
from gq_agent.policies import Policy
from gq_agent.schedules import Remaining
from gq_agent.settings import Settings, count_actions, resolve
from gq_agent.storage.archive import Arrays, Location, damage_reported, read_archive, write_archive
from gq_agent.storage.spaces import pack_space, unpack_space

_COUNTS = ("steps", "draws", "episodes")
_AMOUNTS = ("omega_scale", "largest_reward", "return_sum")
_WINDOWS = ("returns", "lengths")
_LARGEST = 1e300


def is_users_code(value: Any) -> bool:
    if isinstance(value, Policy) and is_users_code(value.schedule):
        return True
    foreign = dataclasses.is_dataclass(value) and not type(value).__module__.startswith("gq_agent.")
    return callable(value) or isinstance(value, Remaining) or foreign


def users_code(brain: Brain) -> dict[str, Any]:
    """The settings that are code, which a file never holds."""
    found = {name: value for name, value in vars(brain.settings).items() if is_users_code(value)}
    reader = brain.readout.reader
    return found | ({"features": reader.function} if isinstance(reader, FunctionReader) else {})


def write_model(location: Location, brain: Brain, log_folder: str) -> None:
    weights, encoder, status = brain.weights, brain.readout.encoder, brain.weights.status
    arrays = {"theta": weights.theta, "omega": weights.stored_omega, **{name: status[name] for name in _WINDOWS}}
    arrays |= {f"features.{name}": np.asarray(value) for name, value in encoder.arguments.items()}
    arrays |= {f"unfinished.{name}": value for name, value in brain.unfinished.items()}
    if isinstance(brain.settings.behavior_policy, np.ndarray):
        arrays["behavior_policy"] = brain.settings.behavior_policy
    if coverage := brain.coverage:
        arrays |= {"coverage.taken": coverage.taken, "coverage.seen": coverage.seen}
        grid = coverage.grid.encoder.arguments if coverage.grid else {}
        arrays |= {f"coverage.grid.{name}": np.asarray(value) for name, value in grid.items()}
    document = {
        "algorithm": "greedy-gq" if weights.corrected else "q-learning",
        "log_folder": log_folder,
        "settings": brain.settings.describe(),
        "pass_again": sorted(users_code(brain)),
        "features": encoder.kind,
        "observation_space": pack_space(brain.observation_space, arrays, "observation_space"),
        "action_space": pack_space(brain.action_space, arrays, "action_space"),
        "counters": {name: status[name].item() for name in _COUNTS + _AMOUNTS}
        | {"horizon": weights.horizon, "first_norm": weights.first_norm, "predict_draws": brain.predict_rng.item()},
        **{name: getattr(brain, name) for name in ("seed", "normalized", "wrapper", "online", "start", "defaulted")},
        "coverage": coverage and coverage.report,
    }
    write_archive(location, document, arrays)


def _section(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def _plain_reader(space: spaces.Space) -> Reader:
    return OneHotReader(space) if isinstance(space, OneHotSpace) else Reader(space)


def _features(document: dict[str, Any], arrays: Arrays, function: Any) -> tuple[Readout, spaces.Discrete]:
    space, action_space = (unpack_space(document[name], arrays, name) for name in ("observation_space", "action_space"))
    encoder = Encoder.kinds[document["features"]].rebuild(count_actions(action_space), _section(arrays, "features."))
    reader = FunctionReader(space, function, encoder.layout.width) if function else _plain_reader(space)
    assert isinstance(action_space, spaces.Discrete)
    return Readout(reader, encoder), action_space


def _stored_settings(document: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """The settings that the file holds. Text is parsed here, so that a file cannot name another file."""
    stored = {field.name: document["settings"][field.name] for field in dataclasses.fields(Settings)}
    stored = {name: value for name, value in stored.items() if name not in document["pass_again"]}
    if "behavior_policy" in stored:
        stored["behavior_policy"] = (
            arrays["behavior_policy"] if "behavior_policy" in arrays else Policy.parse(stored["behavior_policy"])
        )
    return stored


def _coverage(report: list[Any], arrays: Arrays, readout: Readout) -> Coverage:
    n_actions, grid = readout.encoder.layout.n_actions, None
    if arguments := _section(arrays, "coverage.grid."):
        reader = _plain_reader(readout.reader.space)
        grid = Readout(reader, GridEncoder.rebuild(n_actions, arguments))
    taken = arrays["coverage.taken"].reshape(n_actions) != 0
    seen = arrays["coverage.seen"].reshape(grid.encoder.n_weights if grid else 0) != 0
    if not taken.any():
        raise ValueError("its coverage allows no action")
    return Coverage(taken, grid, seen, CoverageReport(checks.number("share", report[0], high=1), *report[1:]))


def _brain(
    document: dict[str, Any],
    arrays: Arrays,
    readout: Readout,
    action_space: spaces.Discrete,
    settings: Settings,
    corrected: bool,
) -> Brain:
    counters, size = document["counters"], (readout.encoder.n_weights,)
    theta = checks.finite_array("theta", arrays["theta"], size, _LARGEST)
    omega = checks.finite_array("omega", arrays["omega"], size, _LARGEST) if corrected else None
    weights = Weights(settings, theta, omega, 0)
    for name in _COUNTS:
        weights.status[name] = checks.count(name, counters[name], 0, 2**62 + 2**61)
    for name in _AMOUNTS:
        weights.status[name] = checks.number(name, counters[name], -_LARGEST, _LARGEST)
    for name in _WINDOWS:
        weights.status[name] = checks.finite_array(name, arrays[name], (EPISODE_WINDOW,), _LARGEST)
    checks.number("|omega_scale|", abs(counters["omega_scale"]), 1e-150, 1)
    if not settings.regularization:  # it may have been switched off at `load`
        weights.stored_omega *= weights.status["omega_scale"]
        weights.status["omega_scale"] = 1.0
    weights.horizon = checks.count("horizon", counters["horizon"], 0, 2**62)
    weights.first_norm = checks.number("first_norm", counters["first_norm"], high=_LARGEST)
    return Brain(
        readout.reader.space,
        action_space,
        readout,
        settings,
        weights,
        checks.count("seed", document["seed"], 0, 2**64),
        np.array([checks.count("predict_draws", counters["predict_draws"], 0, 2**62 + 2**61)]),
        bool(document["normalized"]),
        document["wrapper"],
        bool(document["online"]),
        _coverage(document["coverage"], arrays, readout) if document["coverage"] else None,
        dict(document["start"]),
        list(map(str, document["defaulted"])),
        _section(arrays, "unfinished."),
    )


class SavedModel:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._document, self._arrays = read_archive(location)
        with damage_reported(location):
            self.corrected = {"greedy-gq": True, "q-learning": False}[self._document["algorithm"]]
            self.log_folder = "/".join(re.findall(r"[^/\\:]*[^/\\:.]", self._document["log_folder"]))  # stays inside
            self._needed = list(map(str, self._document["pass_again"]))

    def brain(self, changes: dict[str, Any]) -> Brain:
        """`changes` holds the user's code, and any settings that are to differ."""
        document, arrays, location = self._document, self._arrays, self._location
        if missing := [name for name in self._needed if changes.get(name) is None]:
            raise ValueError(
                f"{location} was made with your own code as {' and '.join(missing)}, and a saved model "
                f"holds no code. Pass it again: load(path, {', '.join(f'{name}=...' for name in missing)})"
            )
        if fixed := {"features", "theta0", "omega0", "seed"}.intersection(changes).difference(self._needed):
            raise ValueError(f"A saved model's {' and '.join(sorted(fixed))} cannot be changed")
        with damage_reported(location):
            readout, action_space = _features(document, arrays, changes.get("features"))
            stored = _stored_settings(document, arrays)
            resolve({}, stored, readout.reader.space, readout)
        settings = resolve(changes, stored, readout.reader.space, readout)  # now only the changes can be wrong
        with damage_reported(location):
            brain = _brain(document, arrays, readout, action_space, settings, self.corrected)
        brain.defaulted = [name for name in brain.defaulted if changes.get(name) is None]
        return brain
