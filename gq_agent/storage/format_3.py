"""Reading a model of format version 3, as the entries of version 4."""

from typing import Self

import numpy as np
from gymnasium import spaces

from gq_agent.features.basis import Basis
from gq_agent.features.grid import GridEncoder
from gq_agent.features.packing import Arrays, section
from gq_agent.features.spaces import plain_reader
from gq_agent.policies.heads import best_by_head
from gq_agent.spaces.actions import Actions
from gq_agent.support import checks
from gq_agent.support.aliases import Json
from gq_agent.support.onnx_graph import Graph, Tensor
from gq_agent.values import LinearValues, ValueFunction
from gq_agent.values.value_function import Packed

_RAREST = 1e-4  # probability
_ROOT_OF_PLENTY = 1e15  # makes the evidence so large that only its square root counts


class TiledEvidence(ValueFunction):
    """The evidence that gives such a model's decisions.

    Only the actions that were seen in the most tiles have any. It is less for those that the log took more rarely.
    The largest counts double, because caution now starts at half of that.
    """

    kind = "evidence of format 3"

    def __init__(self, arrays: Arrays, space: spaces.Space, heads: tuple[int, ...]) -> None:
        self._arrays, self.heads = arrays, heads
        self._taken = arrays["coverage.taken"].reshape(sum(heads)).astype(float)
        self._seen = self._tiles("coverage.", "seen", space)
        self._chances = self._tiles("behavior.", "weights", space)
        self._by_rarity = (
            _ROOT_OF_PLENTY / checks.finite_array("rarities", arrays.get("behavior.rarities", [1.0]))
        ) ** 2

    def _tiles(self, prefix: str, name: str, space: spaces.Space) -> LinearValues | None:
        if not (arguments := section(self._arrays, f"{prefix}grid.")):
            return None
        basis = Basis(plain_reader(space), GridEncoder(sum(self.heads), **arguments), self.heads)  # type: ignore[arg-type]
        return LinearValues(basis, checks.finite_array(name, self._arrays[prefix + name], (basis.encoder.n_weights,)))

    def action_values(self, rows: np.ndarray) -> np.ndarray:
        scores = self._taken + (self._seen.action_values(rows) if self._seen else np.zeros((len(rows), 1)))
        chances = np.clip(self._chances.action_values(rows), _RAREST, 1.0) if self._chances else np.ones(1)
        levels = (np.sqrt(chances) * (len(self._by_rarity) - 1)).astype(np.int64)
        evidence = (scores > best_by_head(scores, self.heads) - 1e-9) * self._by_rarity[levels]
        return evidence * (1 + (evidence == best_by_head(evidence, self.heads)))

    def add_to_graph(self, graph: Graph, rows: Tensor) -> Tensor:
        nothing = graph("Mul", graph("Gather", rows, [0], axis=1), 0.0)
        scores = graph("Add", self._seen.add_to_graph(graph, rows) if self._seen else nothing, self._taken)
        is_best = graph("Greater", scores, graph("Sub", graph.best_by_head(scores, self.heads), 1e-9))
        chances = graph.clip(self._chances.add_to_graph(graph, rows), _RAREST, 1.0) if self._chances else nothing
        levels = graph.cast(graph("Mul", graph("Sqrt", chances), len(self._by_rarity) - 1.0), np.int64)
        evidence = graph("Mul", graph.cast(is_best, float), graph("Gather", self._by_rarity, levels))
        return graph(
            "Where",
            graph("Equal", evidence, graph.best_by_head(evidence, self.heads)),
            graph("Mul", evidence, 2.0),
            evidence,
        )

    def pack(self) -> Packed:
        return Packed({}, self._arrays)

    @classmethod
    def unpack(cls, packed: Packed, space: spaces.Space, actions: Actions, users_code: object | None) -> Self:
        return cls(packed.arrays, space, actions.heads)


def _upgrade_table(table: Json, arrays: Arrays) -> None:
    """It kept no typical values, so its first labels and the middle of its tiles stand in."""
    table["options"] |= {"duration": None, "allowed": {}}
    middles = (arrays.get("values.encoder.low", 0.0) + arrays.get("values.encoder.high", 0.0)) / 2
    middles = np.resize(middles, len(table["columns"]) + 1)
    for column, middle in zip([*table["columns"], table["action"]], middles, strict=True):
        labels = column["labels"]
        column["kind"] = "number" if labels is None else "text" if isinstance(labels[0], str) else "level"
        column["typical"] = [0.0 if labels else middle]


def upgrade(document: Json, arrays: Arrays) -> None:
    """It predicts as it did."""
    document.setdefault("zero_level", False)
    document["caution"] = document["coverage"] and {
        "tallies": [{"kind": TiledEvidence.kind, "description": {}}],
        "freedom": 1.0,
        "margin": float(arrays.get("behavior.caution", 0.0)) * _ROOT_OF_PLENTY,
        "report": document["coverage"],
    }
    arrays |= {
        f"caution.0.{name}": array for name, array in arrays.items() if name.startswith(("coverage.", "behavior."))
    }
    if document.get("table"):
        _upgrade_table(document["table"], arrays)
