"""lovely::repr against Python's repr."""

import random

import bridge
import pytest
import torch
from torch.autograd import forward_ad

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
DTYPES = [
    *FLOATS * 3,
    *[torch.complex32, torch.complex64, torch.complex128, torch.bool],
    *[torch.int8, torch.int16, torch.int32, torch.int64],
    *[torch.uint8, torch.uint16, torch.uint32, torch.uint64],
    *[torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz],
    torch.float8_e8m0fnu,
]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def default_settings():
    yield
    torch.set_printoptions(profile="default")
    torch.set_default_dtype(torch.float32)


def random_tensor(rng):
    rank = rng.choice([0, 1, 1, 2, 2, 3, 4])
    sizes = [0, 1, 1, 2, 2, 3, 3, 6, 7, 7, 12, *[40, 1100][: max(0, 3 - rank)]]
    shape = [rng.choice(sizes) for _ in range(rank)]
    dtype = rng.choice(DTYPES)
    x = torch.randn(shape, dtype=torch.complex128 if dtype.is_complex else torch.float64)
    x *= 10.0 ** rng.choice([0, 0, 0, 1, 2, 4, 9, 17, -3, -6])
    if not dtype.is_complex and rng.random() < 0.3:
        x = x.round()
    if rng.random() < 0.3:
        odd = rng.choice([0.0, -0.0, float("nan"), float("inf"), -float("inf")])
        x = x.masked_fill(torch.rand(shape) < rng.choice([0.2, 1.0]), odd)
    x = x.to(dtype)
    if dtype == torch.float8_e8m0fnu:  # Python takes its smallest value for zero.
        x = x.view(torch.uint8).clamp(min=1).view(dtype)
    if rank > 1 and rng.random() < 0.3:
        x = x.transpose(0, -1)
    if rng.random() < 0.3:
        x = x.conj()
    if dtype in FLOATS and rng.random() < 0.1:
        x = torch._neg_view(x)
    if rng.random() < 0.05:
        x = x.to("meta")
    if dtype in FLOATS and rng.random() < 0.3:
        x = x.requires_grad_()
        x = x * 2 if rng.random() < 0.5 else x
    return x


def random_options(rng):
    if rng.random() < 0.4:
        return {}
    return {
        "precision": rng.choice([0, 2, 4, 8]),
        "threshold": rng.choice([0, 10, 1000]),
        "edgeitems": rng.choice([0, 1, 2, 3, 5]),
        "linewidth": rng.choice([1, 30, 80, 200]),
        "sci_mode": rng.choice([None, None, True, False]),
    }


def test_random_tensors_and_options():
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(3000):
        x, options = random_tensor(rng), random_options(rng)
        torch.set_printoptions(profile="default")
        torch.set_printoptions(**options)
        torch.set_default_dtype(torch.float64 if rng.random() < 0.1 else torch.float32)
        assert bridge.values(x, **options) == repr(x), options


def test_other_kinds():
    eye = torch.eye(4)
    copied = torch.ones(2, requires_grad=True) * 1
    copied[0] = 2
    for x in [
        copied,
        eye.to_sparse(),
        (eye * 0).to_sparse(),
        eye.double().to_sparse_csr(),
        eye.to_sparse_bsc((2, 2)),
        eye.to_mkldnn(),
        torch._efficientzerotensor(3),
        torch.quantize_per_tensor(eye, 0.1, 1, torch.qint8),
        torch.quantize_per_tensor(eye, 1.0, 1, torch.quint8),
        torch.quantize_per_channel(eye, torch.rand(4), torch.arange(4), 0, torch.qint8),
        torch.nested.nested_tensor([eye, eye[:2]]),
        torch.arange(0, 200, 9, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    ]:
        assert bridge.values(x) == repr(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(2), torch.zeros(2))
        assert bridge.values(dual) == repr(dual)
