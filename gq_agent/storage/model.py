"""Which entry of a model's archive holds what. Vectors and settings go by the names that the rule declares."""

import re

import numpy as np

from gq_agent.features.packing import pack_space, prefixed, same_space, section, unpack_space
from gq_agent.policies import Policy
from gq_agent.rules import Rule, as_rule
from gq_agent.schedules import Remaining, Schedule
from gq_agent.settings import Settings, resolve, revised
from gq_agent.spaces.actions import Actions
from gq_agent.spaces.schema import Schema
from gq_agent.storage import format_1, format_2, format_3
from gq_agent.storage.archive import Location, damage_reported, read_archive, write_archive
from gq_agent.storage.caution import pack_caution, unpack_caution
from gq_agent.storage.learning import pack_learning, restore_learning
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Options
from gq_agent.support.fingerprint import is_ours
from gq_agent.training.state import AgentState, FitReport, pass_again, problem_of
from gq_agent.values import ValueFunction
from gq_agent.values.value_function import Packed

_POLICIES = ("target_policy", "behavior_policy")
_FIXED = {"features", "theta0", "omega0", "action_levels"}  # what `load` cannot change


def _is_code(value: object) -> bool:
    if isinstance(value, Policy) and _is_code(value.schedule):
        return True
    return (
        callable(value) or isinstance(value, Remaining) or (isinstance(value, Policy | Schedule) and not is_ours(value))
    )


def users_code(state: AgentState) -> Options:
    """The settings that are code, which a file never holds."""
    found = {name: value for name, value in state.settings.values().items() if _is_code(value)}
    features = state.values.users_code()
    return found if features is None else found | {"features": features}


def write_model(location: Location, state: AgentState, log_folder: str) -> None:
    settings, packed = state.settings, state.values.pack()
    tables = {name: getattr(settings, name) for name in _POLICIES} | {"allowed_actions": settings.allowed}
    arrays = {name: table for name, table in tables.items() if isinstance(table, np.ndarray)}
    arrays |= prefixed(packed.arrays, "values.") | {"trained_on": state.trained_on}
    document = {
        "algorithm": settings.rule.name,
        "log_folder": log_folder,
        "settings": settings.describe(),
        "pass_again": sorted({*users_code(state), *state.missing}),
        "values": {"kind": state.values.kind, "description": packed.description},
        "table": state.schema and state.schema.to_json(),
        "observation_space": pack_space(state.values.reader.space, arrays, "observation_space"),
        "action_space": pack_space(state.actions.space, arrays, "action_space"),
        "action_type": str(state.actions.space.dtype),
        "action_levels": state.actions.n_levels,
        "joint_actions": state.actions.joint,
        "zero_level": state.actions.has_zero,
        "predict_draws": state.predict_draws.item(),
        "caution": state.caution and pack_caution(state.caution, arrays),
        "start": state.first_weights,
        **{name: getattr(state, name) for name in ("seed", "normalized", "wrapper", "online", "fit")},
    }
    if state.known_learning:
        entries, learnt = pack_learning(state.known_learning)
        document, arrays = document | entries, arrays | learnt
    write_archive(location, document, {name: np.asarray(array) for name, array in arrays.items()})


class SavedModel:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._document, self._arrays = document, _ = read_archive(location)
        with damage_reported(location):
            for earlier in (format_1, format_2, format_3)[document["version"] - 1 :]:
                earlier.upgrade(self._document, self._arrays)
            self._before_3 = document["version"] < 3
            self.steps = int(self._arrays.get("status.clock.steps", 0))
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
            actions = self._actions()
            values = self._values(rule, actions, changes.get("features"))
            problem = problem_of(values, actions)
            stored = resolve(rule, {}, self._stored_settings(), problem)
        settings = revised(stored, changes, problem)  # now only the changes can be wrong
        with damage_reported(location):
            state = self._state(values, actions, settings)
        state.missing = missing
        if learning := state.known_learning:
            if settings.gamma != stored.gamma:
                learning.task.expect_other_values(learning.basis.encoder)
                learning.forget_usage()
            if not stored.centering and learning.task.theta.any():
                learning.task.centering["levelled"] = True  # by what it has learnt
        return state

    def _actions(self) -> Actions:
        document = self._document
        space = unpack_space(document["action_space"], self._arrays, "action_space")
        space.dtype = np.dtype(document.get("action_type", space.dtype))
        if space.dtype.kind not in "biuf":
            raise ValueError("its actions are not numbers")
        return Actions(space, document["action_levels"], document["joint_actions"], bool(document["zero_level"]))

    def _values(self, rule: type[Rule], actions: Actions, code: object) -> ValueFunction:
        document = self._document
        if self._before_3:
            document["values"] = {"kind": "linear", "description": format_2.linear_description(document, rule)}
        space = unpack_space(document["observation_space"], self._arrays, "observation_space")
        packed = Packed(document["values"]["description"], section(self._arrays, "values."))
        return ValueFunction.kinds[document["values"]["kind"]].unpack(packed, space, actions, code)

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

    def _state(self, values: ValueFunction, actions: Actions, settings: Settings) -> AgentState:
        document, arrays = self._document, self._arrays
        state = AgentState(
            values,
            actions,
            settings,
            seed=checks.count("seed", document["seed"], 0, 2**64),
            known_learning=None,
            predict_draws=np.array([checks.count("predict_draws", document["predict_draws"], 0, limits.STORED_COUNT)]),
            first_weights=dict(document["start"]),
            online=bool(document["online"]),
            normalized=bool(document["normalized"]),
            wrapper=document["wrapper"],
            caution=document["caution"] and unpack_caution(document["caution"], arrays, values, actions),
            fit=FitReport(*document["fit"]) if document["fit"] else None,
            trained_on=arrays.get("trained_on", np.zeros(0)).astype(np.uint64).ravel(),
        )
        state.adopt(values)
        if state.known_learning:
            restore_learning(state.known_learning, document, arrays, complete=not self._before_3)
        if table := document.get("table"):
            state.schema = Schema.from_json(table)
            if not (same_space(state.schema.space, values.reader.space) and state.schema.action.space == actions.space):
                raise ValueError("its columns do not fit its spaces")
        if settings.allowed is not None and settings.allowed.shape != (values.reader.n_states, actions.count):
            raise ValueError("its allowed actions do not fit its spaces")
        return state
