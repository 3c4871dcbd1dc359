"""An MDP from a TOML file that a person can type. `docs/own-problems.md` describes the format."""

import io
import json
import math
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from gq_agent.policies import Policy
from gq_agent.policies.choice import AnyPolicy, as_policy, as_target
from gq_agent.schedules import as_schedule
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Json, PathLike
from gq_agent.support.text import printable

_KEYS = (
    "states",
    "actions",
    "transitions",
    "start",
    "terminal",
    "time_limit",
    "features",
    "behavior_policy",
    "gamma",
    "target_policy",
    "alpha",
    "beta",
    "theta0",
)
_EVERY = "*"
type Toml = Any  # a value that a person typed, of any type until it is checked


def read_mdp[Model](path: PathLike, from_outcomes: Callable[..., Model]) -> Model:
    """What `from_outcomes` makes of the file. Any error names the file."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(limits.MDP_FILE_BYTES + 1)
        if len(data) > limits.MDP_FILE_BYTES:
            raise ValueError(f"It is past the limit of {limits.MDP_FILE_BYTES >> 20} MiB. Use FiniteMDP.from_outcomes.")
        text = data.decode(json.detect_encoding(data))  # UTF-8, or what a byte-order mark says
        text = io.StringIO(unicodedata.normalize("NFC", text), newline=None).read()
        return _Parser(tomllib.loads(text)).build(from_outcomes)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        shown = text.split("\n")[int(place[1]) - 1].strip(" \t")[:120] if place else "the end"
        hint = 'Write names and fractions in straight quotes ("7/10"), and numbers as 0.7.'
        if unseen := [letter for letter in shown if not letter.isprintable() and letter != "\t"]:
            hint = (
                f"The line holds an invisible {unicodedata.name(unseen[0], 'control character').lower()}: replace it."
            )
        raise ValueError(f"{path}: {error}: {printable(shown)}. {hint}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: line {line} is not UTF-8 text, as TOML must be. Save the file as UTF-8.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def _check_keys(table: Toml, where: str, known: tuple[str, ...], required: tuple[str, ...]) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table such as {{ {required[0]} = ... }}, not {checks.brief(table)}")
    for key in table:
        if key not in known:
            hint = "Move it above the first [[table]]." if key in _KEYS else checks.suggestion(key, known)
            raise ValueError(f"{where} has the unknown key {key!r}. {hint}")
    for key in required:
        if key not in table:
            raise ValueError(f"{where} lacks {key!r}")


def _probability(where: str, value: Toml) -> float:
    if isinstance(value, str):
        try:
            value = Fraction(*map(int, value.split("/")))
        except ValueError, TypeError, ZeroDivisionError:
            raise ValueError(f'{where} must be a number, or a fraction such as "1/3", not {value!r}') from None
    return checks.number(where, value, high=1)


def _named_policy(value: Toml) -> Toml:
    """Text is parsed here, so that a file cannot name another file."""
    return Policy.parse(value) if isinstance(value, str) and value != "uniform" else value


def _listed(value: Toml) -> list[Toml]:
    return value if isinstance(value, list) else [value]


class _Names:
    """The states or the actions, in order."""

    def __init__(self, kind: str, names: Toml, limit: int) -> None:
        if not isinstance(names, list) or not names or not all(type(name) in (str, int) for name in names):
            raise ValueError(f'{kind}s must be a list of names, such as ["a", "b"], not {checks.brief(names)}')
        checks.within_limit(f"{kind}s", len(names), limit)
        self.kind, self.numbers = kind, {str(name).strip(): number for number, name in enumerate(names)}
        for number, name in enumerate(names):
            if self.numbers[str(name).strip()] != number:
                raise ValueError(f"The {kind} {name!r} is listed twice")

    def __len__(self) -> int:
        return len(self.numbers)

    def one(self, name: Toml, where: str) -> int:
        if str(name).strip() not in self.numbers:
            raise ValueError(
                f"{where} names the unknown {self.kind} {checks.brief(name)}. {checks.suggestion(name, self.numbers)}"
            )
        return self.numbers[str(name).strip()]

    def some(self, names: Toml, where: str) -> list[int]:
        """One name, a list of them, or "*" for all."""
        if names == _EVERY and _EVERY not in self.numbers:
            return list(range(len(self)))
        return [self.one(name, where) for name in _listed(names)]


class _Parser:
    def __init__(self, document: Json) -> None:
        _check_keys(document, "The file", _KEYS, required=("states", "actions", "transitions"))
        self._document = document
        self._states = _Names("state", document["states"], limits.STATES)
        self._actions = _Names("action", document["actions"], limits.ACTIONS)
        self._shape = len(self._states), len(self._actions)
        self._terminal = np.zeros(self._shape[0], bool)
        self._terminal[self._states.some(document.get("terminal", []), "terminal")] = True

    def _rows(
        self, section: str, required: tuple[str, ...], optional: tuple[str, ...] = ()
    ) -> Iterator[tuple[Toml, ...]]:
        """Each row of a section, with its place for errors, and the states and actions that it is about."""
        expanded = 0
        for number, row in enumerate(_listed(self._document[section]), 1):
            where = f"Row {number} of {section}"
            if isinstance(row, dict) and {"state", "action"} <= set(row):
                where += f" (state {checks.brief(row['state'])}, action {checks.brief(row['action'])})"
            _check_keys(row, where, ("state", "action", *required, *optional), ("state", "action", *required))
            states = self._states.some(row["state"], where)
            actions = self._actions.some(row["action"], where)
            expanded += len(states) * len(actions)
            checks.within_limit(f"rows of {section}, with lists and * written out,", expanded, limits.MDP_FILE_ROWS)
            yield row, where, states, actions

    def _require_all(self, given: np.ndarray, what: str) -> None:
        missing = np.argwhere(~given & ~self._terminal[:, None])
        if len(missing):
            state, action = missing[0]
            raise ValueError(
                f"State {list(self._states.numbers)[state]!r}, "
                f"action {list(self._actions.numbers)[action]!r} has no {what}"
            )

    def _outcomes(self) -> list[Toml]:
        checks.within_limit("pairs of a state and an action", self._shape[0] * self._shape[1], limits.MDP_FILE_ROWS)
        outcomes, given = [], np.zeros(self._shape, bool)
        for row, where, states, actions in self._rows("transitions", ("next",), ("probability", "reward")):
            successor = self._states.one(row["next"], where)
            probability = _probability(f"{where}: probability", row.get("probability", 1))
            reward = row.get("reward", 0)
            if reward != -math.inf:  # which marks an action that the state does not have
                reward = checks.number(f"{where}: reward", reward, -limits.MAGNITUDE)
            ends = self._terminal[successor]
            if row["state"] != _EVERY and self._terminal[states].any() and (reward or not ends):
                raise ValueError(f"{where} leaves a terminal state. Put its reward on the rows that enter that state.")
            outcomes += [
                (s, a, successor, probability, reward, ends) for s in states if not self._terminal[s] for a in actions
            ]
            given[np.ix_(states, actions)] = True
        self._require_all(given, "transitions. Add a row for it, or list the state in terminal.")
        terminal = np.flatnonzero(self._terminal).tolist()
        outcomes += [(s, a, s, 1.0, 0.0, True) for s in terminal for a in range(self._shape[1])]
        return list(zip(*outcomes, strict=True))

    def _start(self) -> np.ndarray:
        start, initial = self._document.get("start", _EVERY), np.zeros(self._shape[0])
        if isinstance(start, dict):
            for name, probability in start.items():
                initial[self._states.one(name, "start")] = _probability(f"start's probability of {name!r}", probability)
        else:
            initial[self._states.some(start, "start")] = 1.0
            initial *= ~self._terminal
            initial /= max(initial.sum(), 1.0)
        if not initial.any() or initial[self._terminal].any():
            raise ValueError("start must name states that are not terminal")
        return checks.distribution("start", initial)

    def _features(self) -> np.ndarray:
        features, given = np.zeros((*self._shape, 0)), np.zeros(self._shape, bool)
        for row, where, states, actions in self._rows("features", ("values",)):
            values = checks.finite_array(f"{where}: values", _listed(row["values"]))
            if not features.size:
                checks.within_limit("entries in features", given.size * len(values), limits.ARRAY_ENTRIES)
                features = np.zeros((*self._shape, len(values)))
            if values.shape != features.shape[2:] or not values.size:
                raise ValueError(
                    f"{where} must have {features.shape[2] or 'some'} values, as every row must, not {values.tolist()}"
                )
            if given[np.ix_(states, actions)].any():
                raise ValueError(f"{where} repeats a state and action that an earlier row gave")
            features[np.ix_(states, actions)], given[np.ix_(states, actions)] = values, True
        self._require_all(given, "features")
        return features

    def _behavior(self) -> AnyPolicy:
        behavior = self._document["behavior_policy"]
        if isinstance(behavior, str):
            return as_policy("behavior_policy", _named_policy(behavior), *self._shape)
        if isinstance(behavior, list) and behavior and not isinstance(behavior[0], dict):
            return as_policy("behavior_policy", behavior, *self._shape)
        if isinstance(behavior, dict):
            chances = np.zeros(self._shape[1])
            for name, probability in behavior.items():
                chances[self._actions.one(name, "behavior_policy")] = _probability(
                    f"behavior_policy's {name!r}", probability
                )
            return checks.distribution("behavior_policy", chances)
        table = np.zeros(self._shape)
        for row, where, states, actions in self._rows("behavior_policy", ("probability",)):
            table[np.ix_(states, actions)] += _probability(f"{where}: probability", row["probability"])
        table[self._terminal] = 1 / self._shape[1]
        names = list(self._states.numbers)
        checks.sums_to_one(
            table.sum(axis=1), lambda state: f"In state {names[state]!r}, behavior_policy's probabilities"
        )
        return table

    def _defaults(self) -> Json:
        readers: Json = {
            "features": lambda _: self._features(),
            "behavior_policy": lambda _: self._behavior(),
            "gamma": lambda value: checks.number("gamma", value, high=1),
            "target_policy": lambda value: as_target(_named_policy(value), *self._shape),
            "alpha": lambda value: as_schedule("alpha", value),
            "beta": lambda value: as_schedule("beta", value),
            "theta0": lambda value: checks.finite_array("theta0", value),
        }
        defaults = {key: read(self._document[key]) for key, read in readers.items() if key in self._document}
        n_weights = defaults["features"].shape[2] if "features" in defaults else self._shape[0] * self._shape[1]
        if np.shape(defaults.get("theta0", 0)) not in ((), (n_weights,)):
            raise ValueError(
                f"theta0 must be one number or {n_weights} of them, not {checks.brief(self._document['theta0'])}"
            )
        return defaults

    def build[Model](self, from_outcomes: Callable[..., Model]) -> Model:
        return from_outcomes(
            *self._shape,
            self._outcomes(),
            self._start(),
            state_names=list(self._states.numbers),
            action_names=list(self._actions.numbers),
            time_limit=self._document.get("time_limit"),
            defaults=self._defaults(),
        )
