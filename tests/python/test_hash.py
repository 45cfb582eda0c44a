"""The documented recipe gives the same number in Python."""

import bridge
import torch
import xxhash


def test_same_number_as_xxhash():
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.float16, torch.int64, torch.bool, torch.complex128):
        x = (torch.randn(37, 501) * 9).to(dtype).t()[::2]
        assert int(bridge.call("hash", x)) == xxhash.xxh64(x.numpy().tobytes()).intdigest()
