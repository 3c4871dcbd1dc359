"""Building an ONNX graph, one operator at a time."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

type Onnx = Any  # the onnx package is optional, so its types are not imported
type Tensor = str  # the name of a value in the graph
_IR_VERSION, _OPERATORS, _ML_OPERATORS = 8, 17, 2  # old enough for onnxruntime 1.13


class Graph:
    def __init__(self) -> None:
        try:
            import onnx
        except ImportError as error:
            raise ImportError("Exporting to ONNX needs the `export` extra") from error
        self._onnx: Onnx = onnx
        self._nodes, self._constants, self._inputs, self._outputs = ([] for _ in range(4))  # type: ignore[var-annotated]

    def _type(self, kind: DTypeLike) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))

    def _declare(self, name: str, kind: DTypeLike, shape: tuple[int, ...]) -> Onnx:
        return self._onnx.helper.make_tensor_value_info(name, self._type(kind), ["batch", *shape])

    def input(self, name: str, kind: DTypeLike, shape: tuple[int, ...]) -> Tensor:
        self._inputs.append(self._declare(name, kind, shape))
        return name

    def output(self, name: str, value: Tensor, kind: DTypeLike, shape: tuple[int, ...]) -> None:
        self._nodes.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._declare(name, kind, shape))

    def constant(self, value: Tensor | ArrayLike) -> Tensor:
        if isinstance(value, str):
            return value
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(value), f"gq/c{len(self._constants)}"))
        return self._constants[-1].name

    def __call__(self, operator: str, *inputs: Tensor | ArrayLike, **attributes: object) -> Tensor:
        """Apply an operator. Any input that is not a tensor's name becomes a constant."""
        result = f"gq/t{len(self._nodes)}"
        self._nodes.append(
            self._onnx.helper.make_node(operator, list(map(self.constant, inputs)), [result], **attributes)
        )
        return result

    def cast(self, value: Tensor, kind: DTypeLike) -> Tensor:
        return self("Cast", value, to=self._type(kind))

    def clip(self, value: Tensor, low: ArrayLike, high: ArrayLike) -> Tensor:
        return self("Min", self("Max", value, low), high)

    def count_below(self, edges: np.ndarray, numbers: Tensor) -> Tensor:
        """For each number, how many edges lie below it along their last axis."""
        is_above = self("Greater", self("Unsqueeze", numbers, [-1]), edges)
        return self("ReduceSum", self.cast(is_above, np.int64), [-1], keepdims=0)

    def heads(self, scores: Tensor, sizes: tuple[int, ...]) -> list[Tensor]:
        ends = np.cumsum((0, *sizes)).tolist()
        return [self("Slice", scores, [start], [end], [1]) for start, end in itertools.pairwise(ends)]

    def best_by_head(self, scores: Tensor, sizes: tuple[int, ...]) -> Tensor:
        """In place of each score, the largest of its head's."""
        bests = self("Concat", *(self("ReduceMax", head, axes=[1]) for head in self.heads(scores, sizes)), axis=1)
        return self("Gather", bests, np.repeat(range(len(sizes)), sizes), axis=1)

    def checked(self, value: Tensor, valid: Tensor, problem: str) -> Tensor:
        """`value`, unless any of `valid` is false. Then a lookup fails, and the runtime's error gives its name."""
        faults = self("ReduceSum", self.cast(self("Not", valid), np.int64), keepdims=0)
        return self("Add", value, self("Gather", [0.0], faults, name=problem))

    def to_bytes(self, metadata: dict[str, str]) -> bytes:
        helper = self._onnx.helper
        graph = helper.make_graph(self._nodes, "policy", self._inputs, self._outputs, self._constants)
        operators = [helper.make_opsetid("", _OPERATORS), helper.make_opsetid("ai.onnx.ml", _ML_OPERATORS)]
        model = helper.make_model(graph, producer_name="gq-agent", ir_version=_IR_VERSION, opset_imports=operators)
        helper.set_model_props(model, metadata)
        return model.SerializeToString()
