"""The line against that of lovely-tensors, on tensors where that is right."""

import random

import bridge
import torch
from lovely_tensors import config, lovely

INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def random_tensor(rng):
    shape = [rng.choice([0, 1, 2, 3, 3, 5, 8, 17, 30]) for _ in range(rng.choice([0, 1, 2, 2, 3]))]
    dtype = rng.choice([*FLOATS * 2, *INTEGERS, torch.float64, torch.float32, torch.bool])
    x = torch.randn(shape, dtype=torch.float64)
    if dtype in FLOATS:
        x = x * 10.0 ** rng.choice([0, 0, 1, 3, -2, -5]) + rng.choice([0, 0, 1])
        for odd in (float("nan"), float("inf"), -float("inf"), 0.0):
            if rng.random() < 0.15:
                x = x.masked_fill(torch.rand(shape) < rng.choice([0.1, 1.0]), odd)
    else:
        x = (x * 30).clamp(-99, 99).long()
    x = x.to(dtype)
    if dtype in FLOATS and rng.random() < 0.3:
        x.requires_grad_()
        if rng.random() < 0.3:
            x = x * 1
        elif rng.random() < 0.5:
            x.grad = torch.randn_like(x)
    return x


def peer_is_right(x, is_gradient=False):
    """Judged by float64 arithmetic here, never by the line under test."""
    finite = x.detach()[x.isfinite()]
    if len(finite) == 1 and (x.numel() > 10 or is_gradient):
        return False  # It leaves the one value out.
    exact = finite.double()
    numbers = exact if x.numel() <= 10 or len(exact) == 0 else torch.stack(exact.aminmax())
    if len(exact) >= 2:
        numbers = torch.cat([numbers, torch.stack(torch.std_mean(exact))])
    if ((numbers.abs() >= 1e-4) & (numbers.abs() <= 5e-4)).any():
        return False  # It prints these as 0.000.
    if 0 < len(finite) < x.numel() and not finite.any():
        return False  # It says all_zeros.
    if len(finite) < 2:
        return True
    own = finite if x.is_floating_point() else finite.float()
    for moment in (torch.mean, torch.std):
        ours, theirs = moment(exact).item(), moment(own).item()
        style = ".3f" if 1e-4 <= abs(ours) <= 1e3 else ".3e"
        if format(ours, style) != format(theirs, style):
            return False  # It rounds to the tensor's own precision.
    if len(finite) <= 50 or exact.min() == exact.max():
        return True
    if x.dtype == torch.bool or len(finite) > 10000:
        return False  # It draws two bins, or samples.
    # Within rounding error of an edge, in the tensor's own precision, either bin is right.
    margin = 20 * torch.finfo(own.dtype).eps * exact.abs().max() / (exact.max() - exact.min())
    places = (exact - exact.min()) * 10 / (exact.max() - exact.min())
    on_edge = ((places - places.round()).abs() < margin) & (places > 0.5) & (places < 9.5)
    return not on_edge.any()


def test_same_characters():
    rng = random.Random(1)
    torch.manual_seed(1)
    compared = 0
    for _ in range(2000):
        x, color = random_tensor(rng), rng.random() < 0.5
        gradient = x.grad if x.is_leaf else None
        if not peer_is_right(x) or (gradient is not None and not peer_is_right(gradient, True)):
            continue
        # Its slices claim to have no gradient.
        depth = int(not x.requires_grad and x.dim() > 1 and len(x) > 0 and rng.random() < 0.2)
        if depth and not all(map(peer_is_right, x)):
            continue
        with config(color=color):
            assert bridge.line(x, depth, color) == str(lovely(x, depth=depth))
        compared += 1
    assert compared >= 1000
