"""Checkpoints as people save them. As a program, it fills a folder with seeds for the fuzzer."""

import argparse
import collections
import io
import pathlib
import re
import sys
import tempfile
import zipfile

import numpy as np
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

Point = collections.namedtuple("Point", "x y")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 2)
        self.body = nn.Sequential(nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2))
        self.head = nn.Linear(2, 5)
        self.head.weight = self.embed.weight
        self.rnn = nn.GRU(2, 1)

    def forward(self, x):
        return self.head(self.body(self.embed(x)))


def kinds():
    """Views and layouts that every container of torch.save can hold."""
    base = torch.arange(24.0).view(4, 6)
    z = torch.randn(3, dtype=torch.complex64)
    tagged = torch.ones(2)
    tagged.note = "an attribute"
    return {
        "base": base,
        "view": base[1:, ::2].t(),
        "expanded": base[0].expand(3, 6),
        "scalar": torch.tensor(7),
        "empty": torch.ones(0, 2),
        "parameter": nn.Parameter(torch.ones(2)),
        "tagged": tagged,
        "conjugate": z.conj(),
        "negative": z.clone().conj().imag,
        "coo": torch.sparse_coo_tensor([[0, 0, 2]], [1.0, 2.0, 3.0], (4,)),
        "coalesced": base.to_sparse(1),
        "csr": base.to_sparse_csr(),
        "bsc": base.to_sparse_bsc((2, 3)),
        "qint8": torch.quantize_per_tensor(base, 0.5, 3, torch.qint8)[1:].t(),
        "quint4x2": torch.quantize_per_tensor(base, 2.0, 1, torch.quint4x2),
        "channels": torch.quantize_per_channel(
            base, torch.rand(4) + 0.5, torch.arange(4), 0, torch.quint8
        ),
        "meta": torch.empty(2, 3, device="meta"),
    }


def extras():
    """What stands beside the tensors."""
    return {
        "epoch": 3,
        "steps": -(2**40),
        "best": float("inf"),
        "done": False,
        "args": argparse.Namespace(
            lr=0.1, data=pathlib.PurePosixPath("/a/b"), sizes=(1, 2), resume=None
        ),
        "device": torch.device("cuda", 1),
        "dtype": torch.bfloat16,
        "size": torch.Size([4]),
        "score": np.float32(0.5),
        "array": np.arange(6, dtype=">i4").reshape(2, 3),
        "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3) * 200),
        "permuted": np.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0),
        "point": Point(torch.ones(1), 2j),
        "keys": {(1, "a"): 1, 2.5: 2, 1: 3, "1": 4},
        "labels": {"é"},
        "counts": collections.defaultdict(int, a=1),
        "words": np.array(["a"]),
        "blob": b"\xff",
        "seed": 2**100,
    }


def write_exported_seed(path):
    """Only the records that lovely reads. Without checksums, changes reach the reader."""
    whole = io.BytesIO()
    torch.export.save(torch.export.export(nn.Linear(2, 1), (torch.ones(2),)), whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as seed:
        for name in source.namelist():
            if re.search("weights|constants|archive_format", name):
                seed.writestr(name, source.read(name))
        sums = [item.CRC.to_bytes(4, "little") for item in seed.infolist()]
    for checksum in sums:
        path.write_bytes(path.read_bytes().replace(checksum, bytes(4)))


def write_seeds(folder):
    folder.mkdir(parents=True, exist_ok=True)
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    parts = [
        *({name: value} for name, value in {**kinds(), **extras()}.items()),
        nn.GRU(1, 1),
        nested,
    ]
    for index, part in enumerate(parts):
        # The legacy format has no checksums, so the fuzzer's changes reach the pickle reader.
        protocol = 1 + index % 5
        torch.save(
            part,
            folder / f"{index}.pt",
            pickle_protocol=protocol,
            _use_new_zipfile_serialization=False,
        )
    torch.save(torch.ones(2, dtype=torch.uint16), folder / "zip.pt")
    safetensors.torch.save_file(
        {"a": torch.ones(2), "b": torch.arange(2)}, folder / "a.safetensors", {"k": "v"}
    )
    np.save(folder / "a.npy", np.ones((2, 3), ">f2", order="F"))
    np.savez_compressed(folder / "a.npz", a=np.arange(3))
    write_exported_seed(folder / "a.pt2")
    with tempfile.TemporaryDirectory() as scratch:
        dcp.save({"w": torch.ones(2, 2), "n": 1}, checkpoint_id=scratch)
        parts = [pathlib.Path(scratch, name).read_bytes() for name in (".metadata", "__0_0.distcp")]
        (folder / "distributed").write_bytes(b"".join(parts))
    (folder / "a.index.json").write_text('{"weight_map": {"a": "a.safetensors"}}')


if __name__ == "__main__":
    write_seeds(pathlib.Path(sys.argv[1]))
