"""A small ReLU network with one output, evaluated inside either kernel.

It works on sixteen float32 values as one machine value. Numba's own vectoriser keeps a small layer's sums in
memory; with these they stay in registers. LLVM splits the vector to fit whatever the processor has.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from matchwright.compiled import inlined

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZERO = ir.Constant(_VECTOR, [0.0] * LANES)


class VectorType(types.Type):
    """Numba's type for sixteen float32 values."""

    def __init__(self) -> None:
        super().__init__(name="matchwright.Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = VectorType()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), LANES), order))


@intrinsic
def zeros(_typing: Any) -> Any:
    return _vector(), lambda *_: _ZERO


@intrinsic
def load(_typing: Any, array: Any, _start: Any) -> Any:
    """Sixteen values of a contiguous array, from a flat index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4, typ=_VECTOR)

    return _vector(array, types.intp), generate


@intrinsic
def store(_typing: Any, array: Any, _start: Any, _values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _vector), generate


@intrinsic
def repeat(_typing: Any, array: Any, _index: Any) -> Any:
    """One value of a contiguous array, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        value = builder.load(builder.gep(data, [arguments[1]]))
        return _shuffle(builder, builder.insert_element(_ZERO, value, ir.IntType(32)(0)), [0] * LANES)

    return _vector(array, types.intp), generate


@intrinsic
def multiply_add(_typing: Any, _left: Any, _right: Any, _addend: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        shape = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(function, arguments)

    return _vector(_vector, _vector, _vector), generate


@intrinsic
def add(_typing: Any, _left: Any, _right: Any) -> Any:
    return _vector(_vector, _vector), lambda _context, builder, _signature, both: builder.fadd(*both)


@intrinsic
def relu(_typing: Any, _values: Any) -> Any:
    """Negative lanes become 0; NaN stays, so that divergence shows."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", arguments[0], _ZERO), _ZERO, arguments[0])

    return _vector(_vector), generate


@intrinsic
def total(_typing: Any, _values: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for half in (8, 4, 2, 1):
            sums = builder.fadd(sums, _shuffle(builder, sums, [lane ^ half for lane in range(LANES)]))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(_vector), generate


_BLOCK = 2 * LANES


class Perceptron(NamedTuple):
    """Layers are padded with zeros to `width` units, and their inputs to an even number."""

    inputs: int
    hidden: int
    width: int
    layers: int
    entry: np.ndarray  # [slots, width] the first layer's bias plus each resource's embedding
    weights: np.ndarray  # flat: each layer as [inputs, width], later ones after their bias; then the head
    work: np.ndarray  # [2 x width] the units of two consecutive layers


def even(count: int) -> int:
    """The least even number that is no smaller."""
    return count + count % 2


def _aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line: a vector load across two lines costs double."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + size].reshape(shape)


NO_PERCEPTRON = Perceptron(0, 0, 0, 0, _aligned(0, 0), _aligned(0), _aligned(0))


def pack(weights: Mapping[str, np.ndarray], slots: int) -> Perceptron:
    """Lay out a network for `evaluate`.

    Args:
        weights: The arrays `layers.N.*`, `head.*` and `embedding`, as torch holds them.
        slots: The ids that the policy knows, and one for all others.
    """
    hidden, inputs = weights["layers.0.weight"].shape
    layers = sum(name.startswith("layers.") for name in weights) // 2
    width = -(-hidden // _BLOCK) * _BLOCK
    entry = _aligned(slots, width)
    entry[:, :hidden] = weights["layers.0.bias"]
    if "embedding" in weights:
        entry[:-1, :hidden] += weights["embedding"]  # the last slot is the unknown resource
    rows = _aligned(even(inputs) + (layers - 1) * (even(hidden) + 1) + 2, width)
    rows[:inputs, :hidden] = weights["layers.0.weight"].T
    row = even(inputs)
    for layer in range(1, layers):
        rows[row, :hidden] = weights[f"layers.{layer}.bias"]
        rows[row + 1 : row + 1 + hidden, :hidden] = weights[f"layers.{layer}.weight"].T
        row += 1 + even(hidden)
    rows[row, :hidden] = weights["head.weight"][0]
    rows[row + 1, 0] = weights["head.bias"][0]
    return Perceptron(even(inputs), even(hidden), width, layers, entry, rows.reshape(-1), _aligned(2 * width))


@inlined
def _layer(
    net: Perceptron,
    source: np.ndarray,
    start: int,
    count: int,
    bias: np.ndarray,
    at: int,
    first: int,
    out: int,
) -> None:
    """work[out:] = relu(source[start : start + count] @ weights[first:] + bias[at:])"""
    weights, width = net.weights, net.width
    for block in range(0, width, _BLOCK):
        # Four independent sums hide the latency of the multiply-adds.
        low, high = load(bias, at + block), load(bias, at + block + LANES)
        odd_low, odd_high = zeros(), zeros()
        row = first + block
        for index in range(start, start + count, 2):
            one, other = repeat(source, index), repeat(source, index + 1)
            low = multiply_add(one, load(weights, row), low)
            high = multiply_add(one, load(weights, row + LANES), high)
            odd_low = multiply_add(other, load(weights, row + width), odd_low)
            odd_high = multiply_add(other, load(weights, row + width + LANES), odd_high)
            row += 2 * width
        store(net.work, out + block, relu(add(low, odd_low)))
        store(net.work, out + block + LANES, relu(add(high, odd_high)))


@inlined
def evaluate(net: Perceptron, rows: np.ndarray, row: int, slot: int) -> float:
    """The output for one row of features, with the embedding in `slot`."""
    width = net.width
    _layer(net, rows, row * net.inputs, net.inputs, net.entry, slot * width, 0, 0)
    first, units = net.inputs * width, 0
    for _ in range(1, net.layers):
        _layer(net, net.work, units, net.hidden, net.weights, first, first + width, width - units)
        first += (net.hidden + 1) * width
        units = width - units
    sums = zeros()
    for block in range(0, width, LANES):
        sums = multiply_add(load(net.work, units + block), load(net.weights, first + block), sums)
    return total(sums) + net.weights[first + width]
