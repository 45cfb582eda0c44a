"""Archives of torch.export and distributed checkpoints, as PyTorch writes them."""

import datetime
import io
import itertools
import os
import pickle
import random
import zipfile

import bridge
import checkpoints
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from bridge import RefusalError
from test_files import arbitrary, bits
from torch import nn
from torch.distributed.checkpoint import filesystem, metadata
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.export.pt2_archive._package import package_pt2

pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = [
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex32",
    "complex64",
    "complex128",
    "bool",
    "bfloat16",
    "uint16",
    "uint32",
    "uint64",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
]


def assert_same_tensors(ours, theirs):
    assert set(ours) == set(theirs)
    for name, t in theirs.items():
        assert (ours[name].dtype, ours[name].shape, bits(ours[name])) == (
            t.dtype,
            t.shape,
            bits(t),
        ), name


def exported():
    model = checkpoints.Net().eval()
    for name in DTYPES:
        model.register_buffer("of_" + name, arbitrary(name, 2, 3))
    model.register_buffer("turned", torch.randn(4, 5).t()[1:])
    model.register_buffer("empty", torch.ones(0, 2))
    model.register_buffer("passing", torch.randn(2), persistent=False)
    return torch.export.export(model, (torch.arange(3),))


def test_an_exported_program_has_its_weights_and_constants(tmp_path):
    torch.export.save(exported(), tmp_path / "model.pt2")
    theirs = torch.export.load(tmp_path / "model.pt2")
    ours, _, skipped = bridge.load(tmp_path / "model.pt2")
    assert_same_tensors(ours, theirs.state_dict | theirs.constants)
    assert not skipped and "passing" in ours
    assert ours["head.weight"].data_ptr() == ours["embed.weight"].data_ptr()


def test_several_programs_and_older_archives(tmp_path):
    programs = {name: torch.export.export(nn.Linear(2, 3), (torch.ones(2),)) for name in "ab"}
    package_pt2(str(tmp_path / "two.pt2"), exported_programs=programs)
    both = {f"{name}.{key}": t for name in "ab" for key, t in programs[name].state_dict.items()}
    assert_same_tensors(bridge.load(tmp_path / "two.pt2")[0], both)

    saved = io.BytesIO()
    torch.save(programs["a"].state_dict, saved)
    for records in [
        {
            "m/archive_format": "pt2",
            "m/data/weights/model.pt": saved.getvalue(),
            "m/data/constants/model.pt": "",
        },
        {
            "version": "8.2",
            "serialized_state_dict.pt": saved.getvalue(),
            "serialized_constants.pt": "",
        },
    ]:
        with zipfile.ZipFile(tmp_path / "old.pt2", "w") as archive:
            for name, data in records.items():
                archive.writestr(name, data)
        assert_same_tensors(bridge.load(tmp_path / "old.pt2")[0], programs["a"].state_dict)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"weight_1"', b'"weight_9"', 'lacks the record "data/weights/weight_9"'),
        (b'[{"as_int": 3}, ', b'[{"as_int": 9}, ', "reaches past its 24 bytes"),
        (b'"sizes"', b'"other"', 'model_weights_config.json" is damaged'),
    ],
)
def test_a_damaged_archive_is_refused_with_its_cause(tmp_path, old, new, cause):
    whole = io.BytesIO()
    torch.export.save(torch.export.export(nn.Linear(2, 3), (torch.ones(2),)), whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        for name in source.namelist():
            bad.writestr(name, source.read(name).replace(old, new))
    with pytest.raises(RefusalError, match=cause):
        bridge.load(tmp_path / "bad")


def whole_tensors():
    torch.manual_seed(0)
    shapes = {
        "rows": (7, 5),
        "columns": (3, 9),
        "blocks": (5, 4, 7),
        "copied": (2, 2),
        "few": (1, 3),
    }
    return {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}


def save_on_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(
        "gloo", f"file://{folder}/store", datetime.timedelta(seconds=100), 4, rank
    )
    mesh = init_device_mesh("cpu", (2, 2))
    places = [
        [Shard(0), Shard(0)],
        [Replicate(), Shard(1)],
        [Shard(0), Shard(2)],
        [Replicate()] * 2,
        [Shard(0)] * 2,
    ]
    model = {
        name: distribute_tensor(t, mesh, place)
        for (name, t), place in zip(whole_tensors().items(), places)
    }
    dcp.save(
        {"model": model, "step": torch.tensor(7), "config": {"lr": 0.1, "name": "é"}},
        checkpoint_id=folder / "run",
    )
    dist.destroy_process_group()


def test_four_ranks_give_whole_tensors_and_a_bad_shard_is_named(tmp_path):
    torch.multiprocessing.spawn(save_on_rank, (tmp_path,), 4)
    ours, values, skipped = bridge.load(tmp_path / "run")
    assert_same_tensors(
        ours,
        {f"model.{name}": t for name, t in whole_tensors().items()} | {"step": torch.tensor(7)},
    )
    assert values == {"config.lr": 0.1, "config.name": "é"} and not skipped

    shard = tmp_path / "run/__3_0.distcp"
    sound = shard.read_bytes()
    last_row = bytes(bits(whole_tensors()["rows"][-1]))
    assert last_row in sound
    for damaged in (sound[:-100], sound.replace(last_row, bytes(10)), bytes(len(sound)), None):
        shard.unlink() if damaged is None else shard.write_bytes(damaged)
        with pytest.raises(RefusalError, match=r'shard "__3_0\.distcp"'):
            bridge.load(tmp_path / "run")
    with pytest.raises(RefusalError, match="name its folder"):
        bridge.load(tmp_path / "run/__0_0.distcp")
    (tmp_path / "run/.metadata").unlink()
    with pytest.raises(RefusalError, match=r"without its \.metadata"):
        bridge.load(tmp_path / "run")


def write_chunks(folder, t, boxes):
    """A checkpoint of one tensor, of PyTorch's own classes, with any chunks."""
    data, chunks, places = io.BytesIO(), [], {}
    for box in boxes:
        offsets, part = (
            torch.Size(start for start, _ in box),
            t[tuple(slice(*each) for each in box)].clone(),
        )
        start, saved = data.tell(), io.BytesIO()
        torch.save(part, saved)
        places[metadata.MetadataIndex("w", offsets)] = filesystem._StorageInfo(
            "__0_0.distcp", start, data.write(saved.getvalue())
        )
        chunks.append(metadata.ChunkStorageMetadata(offsets, part.shape))
    entry = metadata.TensorStorageMetadata(metadata.TensorProperties(t.dtype), t.shape, chunks)
    (folder / "__0_0.distcp").write_bytes(data.getvalue())
    (folder / ".metadata").write_bytes(
        pickle.dumps(metadata.Metadata({"w": entry}, storage_data=places))
    )


def test_any_grid_of_chunks_reads_whole_and_in_pieces(tmp_path):
    choose = random.Random(28)
    for case in range(30):
        # The last ones are so large that `save` reads them in pieces, which cut through the chunks.
        shape = (
            [choose.randint(1, 6) for _ in range(choose.randint(1, 4))]
            if case < 28
            else [3, 701, 1103]
        )
        t = arbitrary(
            choose.choice(["uint8", "float16", "float32", "complex64"]) if case < 28 else "int64",
            *shape,
        )
        cuts = [
            sorted({0, size, choose.randint(0, size), choose.randint(0, size)}) for size in shape
        ]
        write_chunks(tmp_path, t, list(itertools.product(*map(itertools.pairwise, cuts))))
        assert not bridge.on_paths("convert", tmp_path, tmp_path / "w.safetensors")
        for path in (tmp_path, tmp_path / "w.safetensors"):
            assert torch.equal(bridge.load(path)[0]["w"].view(torch.uint8), t.view(torch.uint8)), (
                case
            )


@pytest.mark.parametrize("boxes", [[[(0, 2)]], [[(0, 2)], [(1, 3)]], [[(0, 4)], [(1, 2)]], []])
def test_a_tensor_with_a_gap_or_an_overlap_is_not_made_up(tmp_path, boxes):
    write_chunks(tmp_path, torch.ones(4), boxes)
    tensors, _, skipped = bridge.load(tmp_path)
    assert not tensors and "gap or overlap" in skipped["w"]
