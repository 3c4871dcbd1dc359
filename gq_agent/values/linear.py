"""Q(s,a) = θ·φ(s,a), for fixed features or for those that a network has learnt."""

from typing import Self

import numpy as np
from gymnasium import spaces

from gq_agent.features.basis import Basis
from gq_agent.features.choice import Observed, choose_features
from gq_agent.features.encoder import Encoder
from gq_agent.features.feature_map import CompiledEncoder
from gq_agent.features.forest import ForestEncoder, read_bins
from gq_agent.features.functions import FunctionReader
from gq_agent.features.network import network_in
from gq_agent.features.packing import section
from gq_agent.features.sharing import Sharing, SharingEncoder
from gq_agent.features.spaces import plain_reader
from gq_agent.features.state_values import AroundEncoder, StateEncoder
from gq_agent.policies import Policy
from gq_agent.spaces.actions import Actions
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Json
from gq_agent.support.matrices import norm
from gq_agent.support.onnx_graph import Graph, Tensor
from gq_agent.values import linear_onnx
from gq_agent.values.value_function import Packed, ValueFunction


def _innermost(encoder: Encoder) -> Encoder:
    return _innermost(encoder.inner) if isinstance(encoder, AroundEncoder) else encoder


class LinearValues(ValueFunction):
    """Learning changes `theta` in place, and may put in a `basis` of the same size whose bounds have moved."""

    kind = "linear"

    def __init__(self, basis: Basis, theta: np.ndarray) -> None:
        self.basis, self.theta = basis, theta
        self.reader, self.heads = basis.reader, basis.heads

    def action_values(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(forest := self.basis.encoder, ForestEncoder):
            return forest.action_values(read_bins(forest.bins, self.reader, rows), self.theta)
        return self.basis.values(rows, self.theta)

    @property
    def takes_gaps(self) -> bool:
        return isinstance(self.basis.encoder, ForestEncoder) and self.basis.encoder.bins.gaps

    def choose(self, rows: np.ndarray, masks: np.ndarray, policy: Policy | None, draws: np.ndarray) -> np.ndarray:
        if isinstance(self.basis.encoder, ForestEncoder):
            return super().choose(rows, masks, policy, draws)
        return self.basis.decide(rows, self.theta, masks, policy, draws)

    def describe(self) -> Json:
        encoder, bounds = self.basis.encoder, self.bounds()
        if bounds is None or np.all(encoder.arguments.get("discrete", isinstance(encoder, ForestEncoder))):
            return {"features": encoder.describe()}
        return {"features": encoder.describe(), "low": bounds[0].tolist(), "high": bounds[1].tolist()}

    def measurements(self) -> dict[str, float]:
        return {"train/theta_norm": norm(self.theta)}

    def bounds(self) -> np.ndarray | None:
        if isinstance(self.basis.encoder, ForestEncoder):
            return self.basis.encoder.bins.bounds()
        arguments = self.basis.encoder.arguments
        return np.array([arguments["low"], arguments["high"]]) if "low" in arguments else None

    def users_code(self) -> object | None:
        if isinstance(self.reader, FunctionReader):
            return self.reader.function
        encoder = _innermost(self.basis.encoder)
        return encoder if isinstance(encoder, CompiledEncoder) or "kind" not in vars(type(encoder)) else None

    def pack(self) -> Packed:
        encoder = self.basis.encoder
        description = {
            "encoder": getattr(_innermost(encoder), "kind", None),
            "shared": isinstance(encoder, SharingEncoder),
            "bumps": encoder.sharing.n_bumps if isinstance(encoder, SharingEncoder) else 0,
            "of_state": isinstance(encoder, StateEncoder),
        }
        arrays = {f"encoder.{name}": value for name, value in encoder.arguments.items()}
        return Packed(description, arrays | {"theta": self.theta})

    @classmethod
    def unpack(cls, packed: Packed, space: spaces.Space, actions: Actions, users_code: object | None) -> Self:
        description, arguments = packed.description, section(packed.arrays, "encoder.")
        n_bumps = description.get("bumps") and checks.count("bumps", description["bumps"], 3, limits.ACTIONS)
        sharing = Sharing.of(actions, n_bumps or 0)
        n_blocks = sharing.n_blocks if description["shared"] else actions.count
        n_blocks = 1 if description["of_state"] else n_blocks
        if users_code is None or callable(users_code):
            encoder = Encoder.kinds[description["encoder"]](n_actions=n_blocks, **arguments)  # type: ignore[arg-type]
        else:
            encoder = _innermost(choose_features(users_code, Observed(space), (n_blocks,)).encoder)  # type: ignore[arg-type]
            encoder = encoder.with_arguments(n_blocks, **arguments)
        reader = FunctionReader(space, users_code, encoder) if callable(users_code) else plain_reader(space)
        if description["of_state"]:
            encoder = StateEncoder(encoder, actions.count)
        elif description["shared"]:
            encoder = SharingEncoder(encoder, sharing)
        if network_in(encoder) is not None and not isinstance(encoder, SharingEncoder):
            raise ValueError("its network has no shared weights")
        theta = checks.finite_array("theta", packed.arrays["theta"], (encoder.n_weights,), limits.STORED_NUMBER)
        return cls(Basis(reader, encoder, actions.heads), theta)

    def add_to_graph(self, graph: Graph, rows: Tensor) -> Tensor:
        return linear_onnx.action_values(graph, rows, self.basis, self.theta)
