"""All that predicting, logging, saving and exporting ask of a value function."""

from typing import ClassVar, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from gq_agent.features.packing import Arrays
from gq_agent.policies import Policy
from gq_agent.policies.heads import best_choices
from gq_agent.policies.policy import probabilities
from gq_agent.spaces.actions import Actions
from gq_agent.spaces.observations import Reader
from gq_agent.support.aliases import Json
from gq_agent.support.onnx_graph import Graph, Tensor


class Packed(NamedTuple):
    """A value function as data. It holds no code."""

    description: Json
    arrays: Arrays


def draw(chances: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """A column for each row of probabilities. `draws` holds a counter, which seeds this and moves on."""
    draws += 1
    below = chances.cumsum(axis=1)
    return (below > np.random.default_rng(draws).random((len(chances), 1)) * below[:, -1:]).argmax(axis=1)


class ValueFunction:
    """To add one, subclass this with a `kind`, and write the methods that raise NotImplementedError.

    `reader` turns observations into rows. `heads` counts the choices in each part of an action, whose values lie one
    after another.
    """

    kinds: ClassVar[dict[str, type[ValueFunction]]] = {}
    kind: ClassVar[str]  # its name in a saved model
    reader: Reader
    heads: tuple[int, ...]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            cls.kinds[cls.kind] = cls

    def action_values(self, rows: np.ndarray) -> np.ndarray:
        """Of shape (rows, choices)."""
        raise NotImplementedError

    @property
    def takes_gaps(self) -> bool:
        """Whether a row may hold NaN for a missing value."""
        return False

    def choose(self, rows: np.ndarray, masks: np.ndarray, policy: Policy | None, draws: np.ndarray) -> np.ndarray:
        """For each row and head, the first of the best choices, or else a draw from `policy`. `masks` may be empty."""
        values = np.where(masks, self.action_values(rows), -np.inf) if len(masks) else self.action_values(rows)
        if policy is None:
            return best_choices(values, self.heads)
        starts = np.cumsum((0, *self.heads[:-1]))
        return starts + np.column_stack(
            [draw(probabilities(policy, q), draws) for q in np.split(values, starts[1:], axis=1)]
        )

    def describe(self) -> Json:
        """Its entries in `agent.settings`, with a line about it under "features"."""
        raise NotImplementedError

    def measurements(self) -> dict[str, float]:
        """What to log about it, by tag."""
        return {}

    def bounds(self) -> np.ndarray | None:
        """The least and the largest row that it tells apart, for pictures; if it has such a box."""
        return None

    def users_code(self) -> object | None:
        """The user's code that it was made with, which `load` must be given again as `features`."""
        return None

    def pack(self) -> Packed:
        raise NotImplementedError

    @classmethod
    def unpack(cls, packed: Packed, space: spaces.Space, actions: Actions, users_code: object | None) -> Self:
        """From a file, which may be damaged: check the arrays before compiled code reads them."""
        raise NotImplementedError

    def add_to_graph(self, graph: Graph, rows: Tensor) -> Tensor:
        """`action_values`, in ONNX."""
        raise NotImplementedError
