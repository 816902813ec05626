"""Writes an ONNX graph one operation at a time, with linear layers in fp32 or int8."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from hybrid_retriever.support.arrays import Array

# Fused operators, which onnxruntime has beyond the standard.
_FUSED = {
    "DynamicQuantizeMatMul",
    "Gelu",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "QuickGelu",
    "RotaryEmbedding",
}
_FUSED_DOMAIN = "com.microsoft"


class GraphWriter:
    """`precision` is "fp32", "int8" or "uint8". The last two need `loudness`: for each linear layer
    in order, the largest value that each input channel took on sample texts.
    """

    def __init__(
        self, weights: Mapping[str, Array], precision: str = "fp32", loudness: Sequence[Array] = ()
    ) -> None:
        self.weights, self._precision, self._loudness = weights, precision, loudness
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self.linear_inputs: list[str] = []

    def constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def several(self, count: int, operator: str, *operands: Any, **attributes: Any) -> list[str]:
        """An operand is the name of a value, or else a constant."""
        inputs = [given if isinstance(given, str) else self.constant(given) for given in operands]
        outputs = [f"{operator}{len(self._nodes)}.{at}" for at in range(count)]
        domain = _FUSED_DOMAIN if operator in _FUSED else ""
        self._nodes.append(helper.make_node(operator, inputs, outputs, domain=domain, **attributes))
        return outputs

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.several(1, operator, *operands, **attributes)[0]

    def split(self, states: str, parts: int) -> list[str]:
        return self.several(parts, "Split", states, axis=-1, num_outputs=parts)

    def first_token(self, states: str) -> str:
        return self("Slice", states, [0], [1], [1])

    def normalized(self, states: str, layer: str, epsilon: float) -> str:
        gain = self.weights[f"{layer}.weight"]
        shift = self.weights.get(f"{layer}.bias", np.zeros_like(gain))
        return self("LayerNormalization", states, gain, shift, epsilon=epsilon)

    def linear(self, states: str, *layers: str, exact: bool = False) -> str:
        """Several layers that read the same input run as one, with their outputs side by side."""
        matrix = np.concatenate([self.weights[f"{layer}.weight"] for layer in layers]).T
        biases = [
            self.weights[name] for layer in layers if (name := f"{layer}.bias") in self.weights
        ]
        bias = np.concatenate(biases) if biases else np.zeros(matrix.shape[1], np.float32)
        if not exact:
            self.linear_inputs.append(states)
        if exact or self._precision == "fp32":
            return self("Add", self("MatMul", states, matrix), bias)
        return self._in_bytes(states, matrix, bias, self._loudness[len(self.linear_inputs) - 1])

    def _in_bytes(self, states: str, matrix: Array, bias: Array, loudness: Array) -> str:
        # A few channels are a hundred times as loud as the rest, and would take all 255 steps.
        # So the matrix takes over half of each channel's range (SmoothQuant, Xiao et al. 2023).
        handed_over = np.sqrt(loudness.clip(0.01) / np.abs(matrix).max(axis=1).clip(1e-9))
        quiet, matrix = self("Mul", states, 1 / handed_over), matrix * handed_over[:, None]
        steps = np.abs(matrix).max(axis=0).clip(1e-10) / 127
        zero = np.int8(0) if self._precision == "int8" else np.uint8(128)
        codes = (np.rint(matrix / steps) + zero).astype(zero.dtype)
        zeros = np.full(len(steps), zero)
        if len(matrix) <= matrix.shape[1]:
            return self("DynamicQuantizeMatMul", quiet, codes, steps, zeros, bias)
        # After the wide layer, tokens differ too much in loudness to share one step.
        one, middle = np.float32(1), np.uint8(128)
        peak = self("Max", self("ReduceMax", self("Abs", quiet), [-1]), np.float32(1e-6))
        step = self("Mul", peak, np.float32(1 / 127))
        rounded = self("QuantizeLinear", self("Div", quiet, step), one, middle)
        product = self("MatMulIntegerToFloat", rounded, codes, one, steps, middle, zeros)
        return self("Add", self("Mul", product, step), bias)

    def finish(self, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
        def declared(names: Sequence[str]) -> list[Any]:
            return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]

        copies = [self("Identity", name) for name in outputs]
        graph = helper.make_graph(
            self._nodes, "model", declared(inputs), declared(copies), self._constants
        )
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(_FUSED_DOMAIN, 1)]
        return bytes(
            helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()
        )
