import operator

import numpy as np
import pytest
import torch
from torch import nn, tensor

from matchwright.training.grads import Grads


def grads(**values):
    return Grads({name: tensor(value) for name, value in values.items()})


def backward(model, seed=0, rows=8):
    model.zero_grad()
    inputs = torch.randn(rows, 3, generator=torch.Generator().manual_seed(seed))
    model["body"](inputs).square().mean().backward()
    return Grads.of(model)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.ModuleDict(
        {"body": nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)), "unused": nn.Linear(2, 1)}
    )


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_pairs_by_key_with_any_operand_on_either_side(operation):
    left, right = grads(a=[1.0, 2.0], b=[4.0]), grads(b=[8.0], a=[2.0, 16.0])
    by_key = {name: operation(left[name], right[name]) for name in "ab"}
    assert operation(left, right) == by_key
    assert operation(left, dict(right)) == by_key
    assert operation(dict(left), right) == by_key
    for scalar in (2, 2.0, np.float64(2)):
        assert operation(left, scalar) == {name: operation(left[name], 2) for name in "ab"}
        assert operation(scalar, left) == {name: operation(2, left[name]) for name in "ab"}
    assert operation(left, {"a": 2, "b": 4.0}) == {"a": operation(left["a"], 2), "b": operation(left["b"], 4)}


def test_map_takes_several_operands_and_works_in_place():
    first, second = grads(a=[1.0, 5.0]), grads(a=[3.0, 2.0])
    assert first.map(torch.maximum, second) == grads(a=[3.0, 5.0])
    own = first["a"]
    assert first.map_(lambda a, b, c: a * b + c, second, 1) is first
    assert own.tolist() == [4.0, 11.0]
    with pytest.raises(ValueError, match=r"'a' became \[\]"):
        first.map(torch.sum)


def test_unequal_keys_and_shapes_are_named():
    with pytest.raises(ValueError, match=r"Only here: \['b'\]. Only in the other: \['c'\]"):
        grads(a=[1.0], b=[1.0]) + grads(a=[1.0], c=[1.0])
    with pytest.raises(ValueError, match=r"shapes of 'a' differ: \[2\] and \[1\]"):
        grads(a=[1.0, 2.0]) + grads(a=[1.0])


@pytest.mark.parametrize("bare", [tensor([1.0]), tensor(1.0), [1.0], np.ones(1)])
def test_bare_tensors_and_lists_are_refused(bare):
    with pytest.raises(TypeError, match="ambiguous"):
        grads(a=[1.0]) * bare
    with pytest.raises(TypeError):
        bare + grads(a=[1.0])


def test_missing_counts_as_zero_and_momentum_leaves_it_alone(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    missing = backward(model)
    ones = Grads({name: torch.ones_like(value) for name, value in missing.items()})
    assert (missing + ones)["unused.bias"].tolist() == [1.0]
    (missing + ones).write_to(model)
    optimizer.step()
    before = model["unused"].weight.clone()
    combined = ((missing + missing) / missing + 1).clip(1.0).map(torch.exp)
    assert combined.missing == {"unused.weight", "unused.bias"}
    assert not combined["unused.weight"].any()
    combined.write_to(model)
    optimizer.step()
    assert torch.equal(model["unused"].weight, before)


def test_nothing_aliases(model):
    taken = backward(model)
    expected = taken.to_vector()
    model["body"][0].weight.grad.zero_()
    taken.write_to(model)
    model["body"][0].bias.grad.zero_()
    for other in (taken.copy(), taken.map(lambda g: g), taken.map(lambda g: g[:]), taken.clip(1e9)):
        other.map_(torch.zeros_like)
    assert torch.equal(taken.to_vector(), expected)


def test_tied_weights_count_once_and_frozen_ones_not_at_all():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    model(torch.ones(1, 2)).sum().backward()
    assert Grads.of(model).norm() == pytest.approx(model[0].weight.grad.norm().item())
    assert list(Grads.of(dict(model.named_parameters(remove_duplicate=False)))) == ["0.weight"]


def test_vector_norm_and_dot(model):
    first, second = backward(model, 1), backward(model, 2)
    vector = first.to_vector()
    assert first.from_vector(vector) == first
    assert first.from_vector(vector).missing == first.missing
    assert not first.from_vector(vector + 1).missing
    assert first.norm() == pytest.approx(vector.norm().item())
    assert first.norm(float("inf")) == vector.abs().max().item()
    assert first.dot(second) == pytest.approx((vector @ second.to_vector()).item())


def test_weighted_accumulation_equals_one_large_batch(model):
    inputs = torch.randn(10, 3)
    model["body"](inputs).square().mean().backward()
    whole = Grads.of(model)
    model.zero_grad()
    total = Grads.of(model)
    for part in inputs.split([7, 3]):
        model.zero_grad()
        model["body"](part).square().mean().backward()
        total.add_(Grads.of(model), len(part) / 10)
    torch.testing.assert_close(total.to_vector(), whole.to_vector())
    assert total.missing == whole.missing


def test_clipping_agrees_with_torch_in_each_group(model):
    clipped = backward(model).clip(0.01, ["body.0", ["body.2.weight", "body.2.bias"]])
    for layer in (0, 2):
        nn.utils.clip_grad_norm_(model["body"][layer].parameters(), 0.01)
    torch.testing.assert_close(clipped.to_vector(), Grads.of(model).to_vector())
    assert clipped.norm() == pytest.approx(0.01 * 2**0.5)
    assert clipped.clip(0.001).norm() == pytest.approx(0.001)


def test_scaling_and_flow_by_layer():
    given = Grads({"l1.weight": tensor([1.0, -5.0]), "l1.bias": tensor([3.0]), "l10.bias": tensor([2.0])})
    assert given.scale({"l1": 2}).flow() == {"l1": (6.0, 10.0), "l10": (2.0, 2.0)}
    with pytest.raises(ValueError, match="'l2'"):
        given.scale({"l2": 2})


@pytest.mark.parametrize(("dtype", "entry"), [(torch.float16, 100.0), (torch.float32, 2.0**70)])
def test_large_gradients_are_reduced_without_overflow(dtype, entry):
    grads = Grads({"w": torch.full((200, 5000), entry, dtype=dtype)})
    assert grads.norm() == pytest.approx(1000 * entry, rel=1e-2)
    assert grads.clip(10.0)["w"][0, 0].item() == pytest.approx(0.01, rel=1e-2)
    assert grads.dot({"w": 2.0}) == pytest.approx(2e6 * entry, rel=1e-2)


@pytest.mark.parametrize("broken", [float("nan"), float("inf")])
def test_one_broken_entry_stays_and_the_rest_is_clipped(broken):
    clipped = Grads({"a": torch.tensor([3.0, broken]), "b": torch.tensor([4.0])}).clip(1.0)
    assert clipped.to_vector().tolist() == pytest.approx([0.6, broken, 0.8], nan_ok=True)
