"""Which entry of a model's archive holds what. Vectors and settings go by the names that the rule declares."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from gq_agent.data.coverage import Coverage, CoverageReport, Habits
from gq_agent.engine import survey
from gq_agent.engine.state import AgentState, FitReport, pass_again, problem_of
from gq_agent.engine.step_sizes import USAGE
from gq_agent.engine.survey import Survey
from gq_agent.engine.weights import Weights
from gq_agent.engine.workspace import transition_type
from gq_agent.features.bounds import Reach
from gq_agent.features.choice import Observed, choose_features
from gq_agent.features.encoder import Encoder
from gq_agent.features.feature_map import CompiledEncoder
from gq_agent.features.functions import FunctionReader
from gq_agent.features.grid import GridEncoder
from gq_agent.features.linear import LinearQ
from gq_agent.features.packing import Arrays, pack_space, same_space, unpack_space
from gq_agent.features.sharing import SharingEncoder, n_parts
from gq_agent.features.spaces import OneHotReader, OneHotSpace
from gq_agent.features.state_values import AroundEncoder, StateEncoder
from gq_agent.policies import Policy
from gq_agent.rules import Rule, as_rule
from gq_agent.schedules import NEVER, Plan, Remaining, Schedule
from gq_agent.settings import Settings, resolve
from gq_agent.spaces.actions import Actions
from gq_agent.spaces.observations import Reader
from gq_agent.spaces.schema import Schema
from gq_agent.storage import format_1, format_2
from gq_agent.storage.archive import VERSION, Location, damage_reported, read_archive, write_archive
from gq_agent.support import checks
from gq_agent.support.aliases import Json, Options
from gq_agent.support.fingerprint import is_ours

_LARGEST, _LARGEST_COUNT = 1e300, 2**62 + 2**61
_POLICIES = ("target_policy", "behavior_policy")
_SHAPE_DEFAULTS = ("gamma", "textbook", "beta", "regularization")  # other defaults follow these
_FIXED = {"features", "theta0", "omega0", "action_levels"}  # what `load` cannot change


def _is_code(value: object) -> bool:
    if isinstance(value, Policy) and _is_code(value.schedule):
        return True
    return (
        callable(value) or isinstance(value, Remaining) or (isinstance(value, Policy | Schedule) and not is_ours(value))
    )


def _innermost(encoder: Encoder) -> Encoder:
    return _innermost(encoder.inner) if isinstance(encoder, AroundEncoder) else encoder


def users_code(state: AgentState) -> Options:
    """The settings that are code, which a file never holds."""
    found = {name: value for name, value in state.settings.values().items() if _is_code(value)}
    reader, encoder = state.linear.reader, _innermost(state.linear.encoder)
    if isinstance(reader, FunctionReader):
        found["features"] = reader.function
    elif isinstance(encoder, CompiledEncoder) or "kind" not in vars(type(encoder)):
        found["features"] = encoder
    return found


def _status_entries(weights: Weights) -> Iterator[tuple[str, np.ndarray]]:
    """Views of all that the status holds but the settings and the faults, which can be worked out again."""
    status = weights.status_array
    yield from ((f"status.{name}", status[name]) for name in ("scales", "novelty_at_start"))
    yield "status.knobs.norm_squared", status["knobs"]["norm_squared"]
    for part in ("clock", "guard", "centering", "episodes"):
        yield from ((f"status.{part}.{name}", status[part][name]) for name in status[part].dtype.names or ())
    yield from ((f"status.rings.{name}", status["rings"][name]) for name in ("survey_at", "surveyed", "buffered"))


def _usage_entries(weights: Weights) -> Arrays:
    """Only for the weights that have been used, which in a large table are few."""
    used = np.flatnonzero(weights.usage["uses"])
    arrays = {f"usage.{name}": weights.usage[name][used] for name in USAGE.names or ()}
    if len(weights.novelty):
        arrays["usage.novelty"] = weights.novelty[used]
    return arrays | {"usage.index": used.astype(np.uint32)} if len(used) else {}


def _read_usage(weights: Weights, arrays: Arrays) -> None:
    if not arrays:
        return
    used = arrays.pop("index")
    weights.make_room(usage=True, novelty="novelty" in arrays)
    for name, values in arrays.items():
        whole = weights.novelty if name == "novelty" else weights.usage[name]
        whole[used] = checks.finite_array(f"usage.{name}", values, used.shape, _LARGEST)


def write_model(location: Location, state: AgentState, log_folder: str) -> None:
    weights, encoder, settings = state.weights, state.linear.encoder, state.settings
    arrays = {f"vectors.{name}": vector for name, vector in zip(weights.names, weights.stored, strict=True)}
    arrays |= {name: view[0] for name, view in _status_entries(weights)}
    arrays |= _usage_entries(weights)
    arrays |= {f"features.{name}": np.asarray(value) for name, value in encoder.arguments.items()}
    arrays |= {f"unfinished.{name}": value for name, value in state.unfinished.items()}
    tables = {name: getattr(settings, name) for name in _POLICIES} | {"allowed_actions": settings.allowed}
    arrays |= {name: table for name, table in tables.items() if isinstance(table, np.ndarray)}
    arrays["trained_on"] = state.trained_on
    if coverage := state.coverage:
        arrays |= {"coverage.taken": coverage.taken, "coverage.seen": coverage.seen}
        grid = coverage.grid.encoder.arguments if coverage.grid else {}
        arrays |= {f"coverage.grid.{name}": np.asarray(value) for name, value in grid.items()}
        if habits := coverage.habits:
            arrays |= {f"habits.grid.{name}": value for name, value in habits.linear.encoder.arguments.items()}
            arrays |= {
                f"habits.{name}": np.asarray(getattr(habits, name)) for name in ("weights", "rarities", "caution")
            }
    if state.survey:
        arrays |= {
            "survey.seen": state.survey.reach.seen,
            "survey.movable": state.survey.reach.movable,
            "survey.rows": state.survey.rows[: weights.rings["surveyed"]],
        }
    if settings.rule.revisit and state.buffer is not None:  # a batch that is under way; replay's buffer is not kept
        arrays |= {f"batch.{name}": state.buffer[name] for name in state.buffer.dtype.names or ()}
    document = {
        "algorithm": settings.rule.name,
        "log_folder": log_folder,
        "settings": settings.describe(),
        "pass_again": sorted({*users_code(state), *state.missing}),
        "features": _innermost(encoder).kind if hasattr(_innermost(encoder), "kind") else None,
        "table": state.schema and state.schema.to_json(),
        "shared": isinstance(encoder, SharingEncoder),
        "observation_space": pack_space(state.linear.reader.space, arrays, "observation_space"),
        "action_space": pack_space(state.actions.space, arrays, "action_space"),
        "action_type": str(state.actions.space.dtype),
        "action_levels": state.actions.n_levels,
        "joint_actions": state.actions.joint,
        "predict_draws": state.predict_draws.item(),
        "review_due": state.survey and state.survey.due,
        "coverage": coverage and coverage.report,
        **{
            name: getattr(state, name)
            for name in ("seed", "normalized", "wrapper", "online", "start", "defaulted", "plan", "fit")
        },
    }
    write_archive(location, document, {name: np.asarray(array) for name, array in arrays.items()})


def _section(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def _plain_reader(space: spaces.Space) -> Reader:
    return OneHotReader(space) if isinstance(space, OneHotSpace) else Reader(space)


class SavedModel:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._document, self._arrays = document, _ = read_archive(location)
        with damage_reported(location):
            for earlier in (format_1, format_2)[document["version"] - 1 :]:
                earlier.upgrade(self._document, self._arrays)
            self._upgraded = document["version"] < VERSION
            self.steps = int(self._arrays["status.clock.steps"])
            self.algorithm = str(document["algorithm"])
            self.log_folder = "/".join(re.findall(r"[^/\\:]*[^/\\:.]", document["log_folder"]))  # stays inside
            self._needed = list(map(str, document["pass_again"]))

    def rule(self, given: object) -> type[Rule]:
        """The model's rule: `given`, or else the one of its name that has been defined in this process."""
        try:
            rule = as_rule(self.algorithm if given is None else given)
        except ValueError:
            raise ValueError(pass_again(f"{self._location} ({checks.brief(self.algorithm)})", ["algorithm"])) from None
        if given is not None and rule.name != self.algorithm:
            raise ValueError(f"{self._location} was made by {checks.brief(self.algorithm)}, not by {rule.name}")
        return rule

    def state(self, rule: type[Rule], changes: Options) -> AgentState:
        """`changes` holds the user's code, and any settings that are to differ."""
        location = self._location
        changes = {name: value for name, value in changes.items() if value is not None}
        missing = [name for name in self._needed if name not in changes]
        if "features" in missing:
            raise ValueError(pass_again(location, missing))
        if fixed := _FIXED.intersection(changes).difference(self._needed):
            raise ValueError(f"A saved model's {' and '.join(sorted(fixed))} cannot be changed")
        with damage_reported(location):
            linear, actions = self._features(rule, changes.get("features"))
            stored, problem = self._stored_settings(), problem_of(linear, actions)
            defaulted = [str(name) for name in self._document["defaulted"] if name not in changes]
            resolve(rule, {}, stored, problem)
        if any(changes.get(name, stored.get(name)) != stored.get(name) for name in _SHAPE_DEFAULTS):
            stored = {name: value for name, value in stored.items() if name not in defaulted or name == "trace_decay"}
        settings = resolve(rule, changes, stored, problem)  # now only the changes can be wrong
        with damage_reported(location):
            state = self._state(linear, actions, settings)
        if settings.gamma != self._document["settings"]["gamma"]:
            state.weights.expect_other_values(linear.encoder)
        if settings.centering and state.weights.theta.any() and not self._document["settings"].get("centering"):
            state.weights.centering["levelled"] = True  # by what it has learnt
        state.defaulted, state.missing = defaulted, missing
        return state

    def _features(self, rule: type[Rule], code: object) -> tuple[LinearQ, Actions]:
        document, arguments = self._document, _section(self._arrays, "features.")
        space, action_space = (
            unpack_space(document[name], self._arrays, name) for name in ("observation_space", "action_space")
        )
        action_space.dtype = np.dtype(document.get("action_type", action_space.dtype))
        if action_space.dtype.kind not in "biuf":
            raise ValueError("its actions are not numbers")
        actions = Actions(action_space, document["action_levels"], document["joint_actions"])
        shared = bool(document.get("shared"))
        n_actions = 1 if rule.state_values else n_parts(actions.heads, actions.dimensions) if shared else actions.count
        if code is None or callable(code):
            encoder = Encoder.kinds[document["features"]](n_actions=n_actions, **arguments)  # type: ignore[arg-type]
        else:
            encoder = _innermost(choose_features(code, Observed(space), (n_actions,)).encoder)  # type: ignore[arg-type]
            encoder = encoder.with_arguments(n_actions, **arguments)
        reader = FunctionReader(space, code, encoder) if callable(code) else _plain_reader(space)
        if rule.state_values:
            encoder = StateEncoder(encoder, actions.count)
        elif shared:
            encoder = SharingEncoder(encoder, len(actions.heads), actions.dimensions)
        return LinearQ(reader, encoder, actions.heads), actions

    def _stored_settings(self) -> Options:
        """The settings that the file holds. Policies are parsed here, so that a file cannot name another file."""
        stored = {name: value for name, value in self._document["settings"].items() if name not in self._needed}
        stored.pop("allowed_actions", None)
        for name in _POLICIES:
            if name in stored:
                stored[name] = self._arrays[name] if name in self._arrays else Policy.parse(stored[name])
        if "allowed_actions" in self._arrays:
            stored["allowed_actions"] = self._arrays["allowed_actions"] != 0
        return stored

    def _weights(self, names: tuple[str, ...], size: int) -> Weights:
        weights = Weights.zeros(names, size)
        for name in names:
            if (vector := checks.finite_array(name, self._arrays[f"vectors.{name}"], (size,), _LARGEST)).any():
                weights.assign(name, vector)
        for name, view in _status_entries(weights):
            if name in self._arrays or not self._upgraded:
                counted = view.dtype.kind == "i"
                checks.finite_array(name, self._arrays[name], view.shape[1:], _LARGEST_COUNT if counted else _LARGEST)
                if counted and name != "status.guard.diverged_at" and self._arrays[name] < 0:
                    raise ValueError(f"{name} is negative")
                view[0] = self._arrays[name]
        _read_usage(weights, _section(self._arrays, "usage."))
        checks.finite_array(
            "1 / a vector's scale", 1 / np.maximum(np.abs(weights.status["scales"]), 1e-200), largest=1e150
        )
        return weights

    def _grid(self, name: str, like: LinearQ) -> LinearQ | None:
        arguments: Options = _section(self._arrays, f"{name}.grid.")
        if not arguments:
            return None
        return LinearQ(_plain_reader(like.reader.space), GridEncoder(like.layout.n_actions, **arguments), like.heads)

    def _coverage(self, linear: LinearQ) -> Coverage:
        n_actions = linear.layout.n_actions
        report = self._document["coverage"]
        grid = self._grid("coverage", linear)
        habits = None
        if grid and (features := self._grid("habits", linear)):
            weights = checks.finite_array("habits", self._arrays["habits.weights"], (features.encoder.n_weights,))
            rarities = checks.finite_array("habits", self._arrays["habits.rarities"]).ravel()
            checks.count("The number of rarities", len(rarities))
            habits = Habits(
                features,
                weights,
                rarities,
                checks.number("caution", float(self._arrays["habits.caution"]), high=_LARGEST),
            )
        taken = self._arrays["coverage.taken"].reshape(n_actions) != 0
        seen = self._arrays["coverage.seen"].reshape(grid.encoder.n_weights if grid else 0) != 0
        if not taken.any():
            raise ValueError("its coverage allows no action")
        return Coverage(
            taken, grid, seen, CoverageReport(checks.number("share", report[0], high=1), *report[1:]), habits
        )

    def _survey(self, width: int) -> Survey:
        seen = checks.finite_array("survey.seen", self._arrays["survey.seen"], (2, width), _LARGEST)
        kept = Survey(Reach(seen, self._arrays["survey.movable"].reshape(2, width) != 0))
        rows = checks.finite_array("survey.rows", self._arrays["survey.rows"], largest=_LARGEST).reshape(-1, width)
        kept.rows[: len(rows)] = rows[: survey.ROWS]
        kept.due = checks.count("review_due", self._document["review_due"], high=NEVER)
        return kept

    def _state(self, linear: LinearQ, actions: Actions, settings: Settings) -> AgentState:
        document: Json = self._document
        weights = self._weights(settings.rule.vectors, linear.encoder.n_weights)
        weights.turn_knobs(settings, linear.encoder)
        start, end, patience = document["plan"]
        state = AgentState(
            linear,
            actions,
            settings,
            weights,
            checks.count("seed", document["seed"], 0, 2**64),
            np.array([checks.count("predict_draws", document["predict_draws"], 0, _LARGEST_COUNT)]),
            bool(document["normalized"]),
            document["wrapper"],
            bool(document["online"]),
            self._coverage(linear) if document["coverage"] else None,
            FitReport(*document["fit"]) if document["fit"] else None,
            self._survey(linear.reader.width) if document["review_due"] else None,
            plan=Plan(
                checks.count("plan", start, 0, end),
                checks.count("plan", end, 0, NEVER),
                checks.number("patience", patience, 1),
            ),
            start=dict(document["start"]),
            unfinished=_section(self._arrays, "unfinished."),
        )
        state.trained_on = self._arrays.get("trained_on", state.trained_on).astype(np.uint64).ravel()
        if table := document.get("table"):
            state.schema = Schema.from_json(table)
            if not (same_space(state.schema.space, linear.reader.space) and state.schema.action.space == actions.space):
                raise ValueError("its columns do not fit its spaces")
        if settings.allowed is not None and settings.allowed.shape != (linear.reader.n_states, actions.count):
            raise ValueError("its allowed actions do not fit its spaces")
        if batch := _section(self._arrays, "batch."):
            kind = transition_type(batch["row"].dtype.str[1:], batch["row"].shape[1], len(actions.heads))
            state.buffer = np.zeros(len(batch["reward"]), kind)
            for name in kind.names or ():
                state.buffer[name] = batch[name]
        return state
