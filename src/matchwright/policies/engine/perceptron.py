"""A small ReLU network with one output, evaluated inside the kernel."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from matchwright.compiled import inlined
from matchwright.policies.engine.vectors import (
    LANES,
    add,
    load,
    multiply_add,
    relu,
    repeat,
    store,
    total,
    zeros,
)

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
    return count + count % 2


def _aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line: a vector load across two lines costs double."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + size].reshape(shape)


NO_PERCEPTRON = Perceptron(0, 0, 0, 0, _aligned(0, 0), _aligned(0), _aligned(0))


def pack(weights: Mapping[str, np.ndarray], slots: int) -> Perceptron:
    """Lay out the arrays `layers.N.*`, `head.*` and `embedding`, given as torch holds them."""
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
