"""Writes an ONNX graph one operation at a time, with linear layers in fp32 or int8."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from hybrid_retriever.support.arrays import Array

# These fused operators are onnxruntime's own, and not in the ONNX standard.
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
    """Collects the nodes and constants of a graph. Calling it adds a node with one output.

    `precision` is "fp32", "int8" or "uint8". The last two need `peaks`: for each linear layer in
    order, the largest value that each input channel took on sample texts.
    """

    def __init__(
        self, weights: Mapping[str, Array], precision: str = "fp32", peaks: Sequence[Array] = ()
    ) -> None:
        self.weights, self._precision, self._peaks = weights, precision, peaks
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self.linear_inputs: list[str] = []

    def constant(self, value: Any) -> str:
        """Adds a constant, and returns its name."""
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, count: int, operator: str, *operands: Any, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs. An operand is a value's name, or else a constant."""
        inputs = [given if isinstance(given, str) else self.constant(given) for given in operands]
        outputs = [f"{operator}{len(self._nodes)}.{at}" for at in range(count)]
        domain = _FUSED_DOMAIN if operator in _FUSED else ""
        self._nodes.append(helper.make_node(operator, inputs, outputs, domain=domain, **attributes))
        return outputs

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.node(1, operator, *operands, **attributes)[0]

    def split(self, states: str, parts: int) -> list[str]:
        """Splits the last axis into equal parts."""
        return self.node(parts, "Split", states, axis=-1, num_outputs=parts)

    def first_token(self, states: str) -> str:
        """Keeps only the first token's state."""
        return self("Slice", states, [0], [1], [1])

    def normalized(self, states: str, layer: str, epsilon: float) -> str:
        """Applies a layer normalisation."""
        gain = self.weights[f"{layer}.weight"]
        shift = self.weights.get(f"{layer}.bias", np.zeros_like(gain))
        return self("LayerNormalization", states, gain, shift, epsilon=epsilon)

    def linear(self, states: str, *layers: str, exact: bool = False) -> str:
        """Applies linear layers to one input, as one product. `exact` keeps them in fp32."""
        matrix = np.concatenate([self.weights[f"{layer}.weight"] for layer in layers]).T
        biases = [
            self.weights[name] for layer in layers if (name := f"{layer}.bias") in self.weights
        ]
        bias = np.concatenate(biases) if biases else np.zeros(matrix.shape[1], np.float32)
        if not exact:
            self.linear_inputs.append(states)
        if exact or self._precision == "fp32":
            return self("Add", self("MatMul", states, matrix), bias)
        return self._quantized(states, matrix, bias, self._peaks[len(self.linear_inputs) - 1])

    def _quantized(self, states: str, matrix: Array, bias: Array, peaks: Array) -> str:
        # A few outlier channels are a hundred times the rest, and would use up the 8 bits.
        # So the matrix takes over half of each channel's range (SmoothQuant, Xiao et al. 2023).
        smoothing = np.sqrt(peaks.clip(0.01) / np.abs(matrix).max(axis=1).clip(1e-9))
        smoothed, matrix = self("Mul", states, 1 / smoothing), matrix * smoothing[:, None]
        scales = np.abs(matrix).max(axis=0).clip(1e-10) / 127
        zero = np.int8(0) if self._precision == "int8" else np.uint8(128)
        codes = (np.rint(matrix / scales) + zero).astype(zero.dtype)
        zeros = np.full(len(scales), zero)
        if len(matrix) <= matrix.shape[1]:
            return self("DynamicQuantizeMatMul", smoothed, codes, scales, zeros, bias)
        # After the feed-forward expansion, tokens differ so much that each needs its own scale.
        one, middle = np.float32(1), np.uint8(128)
        peak = self("Max", self("ReduceMax", self("Abs", smoothed), [-1]), np.float32(1e-6))
        token_scale = self("Mul", peak, np.float32(1 / 127))
        rounded = self("QuantizeLinear", self("Div", smoothed, token_scale), one, middle)
        product = self("MatMulIntegerToFloat", rounded, codes, one, scales, middle, zeros)
        return self("Add", self("Mul", product, token_scale), bias)

    def finish(self, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
        """Returns the serialised model."""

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
