"""summarize_shards between real Gloo processes on loopback."""

import datetime
import os

import bridge
import pytest
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode

RANKS = 3


def run_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)

    def whole(shard):
        return bridge.strict_json(
            bridge.call("shards", shard, dist.group.WORLD.group_name.encode())
        )

    torch.manual_seed(0)
    floats = torch.randn(1000, 300) + 1e4
    floats[999, 7] = float("nan")
    for x in (floats, torch.randint(2**62, 2**62 + 99, (1000,))):
        actual, expected = whole(x.tensor_split([10, 10])[rank]), bridge.summary(x)
        assert actual["shape"] == expected["shape"]
        assert actual["nan_ranks"] == ([2] if x is floats else [])
        for moment in ("mean", "std"):
            assert actual["stats"].pop(moment) == pytest.approx(
                expected["stats"].pop(moment), 1e-10
            )
        assert actual["stats"] == expected["stats"]

    with FakeTensorMode():
        assert whole(floats)["stats"]["nan"] == RANKS
    assert whole(floats.double() if rank == 1 else floats)["reason"].endswith("rank 1 has float64")
    if rank == 2:
        floats.untyped_storage().resize_(0)
    assert whole(floats)["reason"].startswith("rank 2: storage holds 0")
    dist.destroy_process_group()


def test_three_processes(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path / "store",), RANKS)
