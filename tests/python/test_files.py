"""load and save against PyTorch, safetensors and NumPy, in both directions."""

import io
import json
import os
import pickle
import random
import subprocess
import zipfile
from unittest import mock

import bridge
import checkpoints
import numpy as np
import pytest
import safetensors.torch
import torch
from bridge import RefusalError
from torch import nn

# PyTorch 2.16 has no public way to write TorchScript, but people still have such files.
from torch.jit._script import script
from torch.jit._trace import trace

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)

COMMON = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
]
NUMPY = [*COMMON, "uint16", "uint32", "uint64", "complex128"]
FLOAT8 = [f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
SAFETENSORS = [*NUMPY[:-1], "bfloat16", *FLOAT8, "float4_e2m1fn_x2"]
containers = pytest.mark.parametrize("zipped", [True, False])
protocols = pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])


def arbitrary(name, *shape):
    dtype = getattr(torch, name)
    high = 2 if dtype == torch.bool else 256
    return torch.randint(high, (*shape[:-1], shape[-1] * dtype.itemsize), dtype=torch.uint8).view(
        dtype
    )


def bits(t):
    t = t.dequantize() if t.is_quantized else t.detach().to_dense().resolve_conj().resolve_neg()
    return (
        torch.empty(t.numel(), dtype=t.dtype)
        .view(t.shape)
        .copy_(t)
        .view(-1)
        .view(torch.uint8)
        .tolist()
    )


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    for name, t in theirs.items():
        assert (ours[name].dtype, ours[name].shape, ours[name].layout) == (
            t.dtype,
            t.shape,
            t.layout,
        ), name
        assert ours[name].is_meta if t.is_meta else bits(ours[name]) == bits(t), name


def through_torch_save(value, folder, protocol=2, zipped=True):
    path = folder / "saved.anything"
    torch.save(value, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    return bridge.load(path)


@protocols
@containers
def test_every_kind_of_tensor(tmp_path, protocol, zipped):
    saved = checkpoints.kinds()
    for name in [*SAFETENSORS, "complex128", "complex32"]:
        saved[name] = arbitrary(name, 3, 4)[1:].t()
    tensors, _, skipped = through_torch_save(saved, tmp_path, protocol, zipped)
    assert_same(tensors, saved)
    assert not skipped
    assert tensors["coalesced"].is_coalesced() and not tensors["coo"].is_coalesced()
    tensors["base"].zero_()
    assert not tensors["view"].any()


@protocols
@containers
def test_a_training_checkpoint(tmp_path, protocol, zipped):
    model = checkpoints.Net()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.arange(4)).sum().backward()
    optimizer.step()
    extras = checkpoints.extras()
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), **extras}
    tensors, metadata, skipped = through_torch_save(saved, tmp_path, protocol, zipped)

    expected = {f"model.{name}": t for name, t in model.state_dict().items()}
    for number, state in saved["optimizer"]["state"].items():
        expected.update({f"optimizer.state.{number}.{name}": t for name, t in state.items()})
    for name in ("array", "fortran", "permuted"):
        expected[name] = torch.from_numpy(extras[name].astype(extras[name].dtype.newbyteorder("=")))
    assert_same(tensors, {**expected, "point.0": torch.ones(1)})
    assert tensors["model.head.weight"].data_ptr() == tensors["model.embed.weight"].data_ptr()
    assert metadata["optimizer.param_groups.0.betas.1"] == 0.999
    assert {name: x for name, x in metadata.items() if not name.startswith("optimizer")} == {
        "epoch": 3,
        "steps": -(2**40),
        "best": "inf",
        "done": False,
        "args.lr": 0.1,
        "args.data": "/a/b",
        "args.sizes.0": 1,
        "args.sizes.1": 2,
        "args.resume": None,
        "device": "cuda:1",
        "dtype": "torch.bfloat16",
        "size.0": 4,
        "score": 0.5,
        "point.1": [0, 2],
        'keys.(1, "a")': 1,
        "keys.2.5": 2,
        "keys.1": 3,
        "keys.1#2": 4,
        "labels.0": "é",
        "counts.a": 1,
    }
    assert set(skipped) - {"point"} == {"words", "blob", "seed"}


@protocols
@containers
def test_a_whole_module(tmp_path, protocol, zipped):
    model = checkpoints.Net()
    model.__dict__["parent"] = [model]
    tensors, metadata, skipped = through_torch_save(model, tmp_path, protocol, zipped)
    assert_same(tensors, model.state_dict())
    assert metadata["head.in_features"] == 2
    assert skipped == {"parent.0": "a reference to what holds it"}


def test_torchscript_and_nested_tensors(tmp_path):
    model = checkpoints.Net()
    trace(model, torch.arange(4), check_trace=False).save(tmp_path / "traced")
    tensors = bridge.load(tmp_path / "traced")[0]
    assert_same({name: tensors[name] for name in model.state_dict()}, model.state_dict())

    quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(3, 2)))
    script(quantized).save(tmp_path / "quantized")
    for tensors in (
        bridge.load(tmp_path / "quantized")[0],
        through_torch_save(quantized.state_dict(), tmp_path)[0],
    ):
        assert bits(tensors["0._packed_params._packed_params.0"]) == bits(quantized[0].weight())

    nested = torch.nested.nested_tensor([torch.rand(1, 2), torch.rand(3, 2)])
    assert [*map(bits, through_torch_save(nested, tmp_path)[0][""].unbind())] == [
        *map(bits, nested.unbind())
    ]


def rezipped(path, change=lambda name, data: data):
    with zipfile.ZipFile(path) as old:
        members = {name: change(name, old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in members.items():
            new.writestr(name, data)
    return path.with_suffix(".zip")


def test_files_from_other_machines(tmp_path):
    saved = {"x": torch.arange(5.0)}
    with mock.patch("torch.serialization.location_tag", return_value="cuda:3"):
        assert_same(through_torch_save(saved, tmp_path)[0], saved)
    path = tmp_path / "saved.anything"
    assert b"cuda:3" in path.read_bytes()
    assert_same(bridge.load(rezipped(path))[0], saved)

    big_endian = {"byteorder": b"big", "0": np.arange(5, dtype=">f4").tobytes()}
    swapped = rezipped(path, lambda name, data: big_endian.get(name.split("/")[-1], data))
    assert_same(bridge.load(swapped)[0], torch.load(swapped, map_location="cpu"))


def test_safetensors_both_ways(tmp_path):
    saved = {
        name: arbitrary(name, 3, 4)
        for name in random.Random(1).sample(SAFETENSORS, len(SAFETENSORS))
    }
    saved.update({"0-d \N{SNOWMAN}": torch.tensor(1.5), "empty": torch.ones(2, 0)})
    safetensors.torch.save_file(saved, tmp_path / "theirs", {"note": "hello"})
    tensors, metadata, _ = bridge.load(tmp_path / "theirs")
    assert_same({name: tensors[name] for name in saved}, saved)
    assert (len(tensors), metadata) == (len(saved), {"note": "hello"})

    views = {f"{name} view": t for name, t in checkpoints.kinds().items() if not t.is_meta}
    bridge.save({**saved, **views}, tmp_path / "ours")
    read = safetensors.torch.load_file(tmp_path / "ours")
    assert_same({name: read[name] for name in saved}, saved)
    assert all(
        bits(read[name]) == bits(t) and read[name].shape == t.shape for name, t in views.items()
    )


def test_shards_of_torch_save(tmp_path):
    saved = {"a": torch.ones(1), "b": torch.ones(2)}
    for name, t in saved.items():
        torch.save({name: t}, tmp_path / f"{name}.bin")
    (tmp_path / "pytorch_model.bin.index.json").write_text(
        json.dumps({"weight_map": {"b": "b.bin", "a": "a.bin"}})
    )
    assert_same(bridge.load(tmp_path)[0], saved)


@pytest.mark.parametrize("name", NUMPY)
def test_numpy_both_ways(tmp_path, name):
    t = arbitrary(name, 2, 3, 4)
    path = tmp_path / "array.npy"
    for order, byte_order, version in zip("CFCF", "<<>>", [(1, 0), (2, 0), (3, 0), (1, 0)]):
        array = (
            t.numpy().byteswap().view(t.numpy().dtype.newbyteorder(">"))
            if byte_order == ">"
            else t.numpy()
        )
        with path.open("wb") as file:
            np.lib.format.write_array(file, array.copy(order), version)
        assert_same(bridge.load(path)[0], {"": t})
    for view in (t.permute(2, 0, 1), t[0, 0, 0], t[0, 0], t[:0]):
        bridge.save({"": view}, path)
        assert_same({"": torch.from_numpy(np.load(path))}, {"": view})

    saved = {"z": t, "a/b": t[0, 0, 0], "empty": t[:0]}
    for write in (np.savez, np.savez_compressed):
        write(
            tmp_path / "all.npz",
            **{key: x.numpy() for key, x in saved.items()},
            text=np.array("a"),
            rows=np.zeros(1, "i4,f4"),
        )
        tensors, _, skipped = bridge.load(tmp_path / "all.npz")
        assert_same(tensors, saved)
        assert list(skipped) == ["text", "rows"]


def test_object_arrays_and_plain_pickles_are_refused(tmp_path):
    np.save(tmp_path / "ragged.npy", np.array([[1], [1, 2]], dtype=object))
    with pytest.raises(RefusalError, match=r"ragged\.npy\": it is an array of Python objects"):
        bridge.load(tmp_path / "ragged.npy")
    (tmp_path / "plain").write_bytes(pickle.dumps({"a": 1}))
    with pytest.raises(RefusalError, match="a plain pickle"):
        bridge.load(tmp_path / "plain")


class Call:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


def test_nothing_is_run(tmp_path):
    _, metadata, skipped = through_torch_save(
        {"x": Call(os.mkdir, str(tmp_path / "made"))}, tmp_path
    )
    assert not (tmp_path / "made").exists()
    assert skipped == {"x": 'a call of "posix.mkdir", which was not run; its arguments are kept'}
    assert metadata == {"x.0": str(tmp_path / "made")}


@pytest.mark.parametrize(
    ("offset", "size", "stride"),
    [
        (1, (4,), (1,)),
        (0, (5,), (1,)),
        (0, (2,), (4,)),
        (-1, (1,), (1,)),
        (3, (2,), (-1,)),
        (0, (2, 2), (1,)),
        (0, (2**62, 4), (0, 0)),
        (0, (5,), (2**62,)),
    ],
)
def test_views_are_checked(tmp_path, offset, size, stride):
    view = Call(
        torch._utils._rebuild_tensor_v2, torch.ones(4).storage(), offset, size, stride, False, {}
    )
    with pytest.raises(RefusalError, match=r"reaches past|impossible"):
        through_torch_save(view, tmp_path)


def test_sparse_indices_are_checked(tmp_path):
    wrong = torch.sparse_coo_tensor([[9]], [1.0], (4,), check_invariants=False)
    with pytest.raises(RefusalError, match="it is damaged"):
        through_torch_save(wrong, tmp_path)


def test_limits(tmp_path):
    doubling, deep = [0], []
    for _ in range(60):
        doubling = [doubling, doubling]
    for _ in range(300):
        deep = [deep]
    for value, cause in [
        (doubling, "unfolds? past the limit"),
        (deep, "nests over 256 levels"),
        ({"x" * 70000: 1}, "a name is over 65536 bytes"),
        ({"x" * 60000: list(range(9000))}, "names and strings unfold"),
        (["x" * 10**6] * 9000, "names and strings unfold"),
    ]:
        with pytest.raises(RefusalError, match=cause):
            through_torch_save(value, tmp_path)
    assert len(through_torch_save([0.5] * 200000, tmp_path)[1]) == 200000

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as lying:
        lying.writestr("a.npy", b"x" * 100)
        lying.infolist()[0].file_size = 2**31
    (tmp_path / "lying.npz").write_bytes(archive.getvalue())
    with pytest.raises(RefusalError, match="claims more bytes than it can hold"):
        bridge.load(tmp_path / "lying.npz")


@protocols
def test_tensors_in_odd_places_are_found(tmp_path, protocol):
    weight = nn.Parameter(torch.ones(2))
    weight.scale = torch.tensor(2.0)
    plain = torch.ones(2)
    plain.main_grad = torch.tensor(3.0)
    state = nn.Linear(1, 1, bias=False).state_dict()
    state.ema = torch.tensor(4.0)
    saved = {"weight": weight, "plain": plain, "state": state, "keyed": {torch.tensor(5.0): 1}}
    tensors, _, _ = through_torch_save(saved, tmp_path, protocol)
    hidden = ["weight.scale", "plain.main_grad", "state.ema", "keyed.0.key"]
    assert [tensors[name].item() for name in hidden] == [2, 3, 4, 5]
    assert len(tensors) == 7


def test_a_second_object_in_a_file_is_not_passed_over(tmp_path):
    def twice(write):
        with open(tmp_path / "twice", "wb") as file:
            write(file)
            write(file)
        return bridge.load(tmp_path / "twice")[2][""]

    t = torch.ones(3)
    assert "second object" in twice(lambda file: np.save(file, t.numpy()))
    legacy = {"_use_new_zipfile_serialization": False}
    assert "second object" in twice(lambda file: torch.save(t, file, **legacy))
    with pytest.raises(RefusalError, match="several zip archives"):
        twice(lambda file: torch.save(t, file))


def test_a_small_file_cannot_stand_for_endless_work(tmp_path):
    with pytest.raises(RefusalError, match="repeats its data"):
        through_torch_save(torch.ones(1).expand(2**45), tmp_path)
    with zipfile.ZipFile(tmp_path / "nones", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", pickle.dumps([None] * 2**22, 2))
    with pytest.raises(RefusalError, match="would inflate"):
        bridge.load(tmp_path / "nones")


def test_a_folder_with_two_models_is_refused(tmp_path):
    torch.save({"bin": torch.ones(1)}, tmp_path / "pytorch_model.bin")
    safetensors.torch.save_file({"safe": torch.ones(1)}, tmp_path / "model.safetensors")
    assert list(bridge.load(tmp_path)[0]) == ["safe"]
    (tmp_path / "model.safetensors").rename(tmp_path / "value_head.safetensors")
    with pytest.raises(RefusalError, match="several candidates"):
        bridge.load(tmp_path)


def flip_a_bit_of(path, t):
    data = bytearray(path.read_bytes())
    data[data.index(t.numpy().tobytes()) + 5] ^= 1
    path.write_bytes(data)


def test_checksums_of_every_kind_are_verified(tmp_path):
    values = torch.rand(40)
    kinds = [values, values[3:9], torch.sparse_coo_tensor([list(range(40))], values)]
    for t in [*kinds, torch.nested.nested_tensor([values[:30], values[30:]])]:
        torch.save({"good": torch.ones(1), "bad": t}, tmp_path / "a.pt")
        flip_a_bit_of(tmp_path / "a.pt", values)
        with pytest.raises(RefusalError, match=r'"bad" .*checksum'):
            bridge.load(tmp_path / "a.pt")
        rows = bridge.on_paths("table", tmp_path / "a.pt")["rows"]
        assert [row["summary"]["state"] for row in rows] == ["readable", "unreadable"]
    np.savez(tmp_path / "a.npz", bad=values.numpy())
    flip_a_bit_of(tmp_path / "a.npz", values)
    with pytest.raises(RefusalError, match=r'"bad" .*checksum'):
        bridge.load(tmp_path / "a.npz")


def test_a_write_through_another_mapping_is_noticed(tmp_path):
    if subprocess.check_output(["stat", "-f", "-c%T", tmp_path]).strip() == b"tmpfs":
        pytest.skip("such a write leaves no trace on tmpfs")
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (9,))
    mapped[:] = 1
    assert bridge.on_paths("open", tmp_path / "a.npy") == ""
    mapped[:] = 2
    assert "the file has changed" in bridge.on_paths("read_all")


def test_a_file_without_checksums_opens(tmp_path):
    saved = {"x": torch.arange(5.0)}
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        assert_same(through_torch_save(saved, tmp_path)[0], saved)
    with zipfile.ZipFile(tmp_path / "saved.anything") as archive:
        assert archive.infolist()[0].CRC == 0


def test_features_read_every_kind_from_the_file(tmp_path):
    saved = {name: t for name, t in checkpoints.kinds().items() if not t.is_meta}
    for zipped in (True, False):
        tensors = through_torch_save(saved, tmp_path, zipped=zipped)[0]
        path = tmp_path / "saved.anything"
        rows = bridge.on_paths("table", path)["rows"]
        assert [row["summary"] for row in rows] == [*map(bridge.summary, tensors.values())]
        assert bridge.on_paths("compare", path, path)["close"]
        assert bridge.on_paths("convert", path, tmp_path / "ours") == ""
        read = safetensors.torch.load_file(tmp_path / "ours")
        assert all(bits(read[name]) == bits(t) for name, t in saved.items())


def test_large_arrays_are_read_in_chunks(tmp_path):
    array = np.random.default_rng(0).integers(0, 99, (1100, 1001)).astype(">f8", order="F")
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "stored.npz", a=array)
    np.savez_compressed(tmp_path / "deflated.npz", a=array)
    for name in ("a.npy", "stored.npz", "deflated.npz"):
        assert bridge.on_paths("convert", tmp_path / name, tmp_path / "ours.npy") == ""
        assert np.array_equal(np.load(tmp_path / "ours.npy"), array)
        stats = bridge.on_paths("table", tmp_path / name)["rows"][0]["summary"]["stats"]
        assert stats["histogram"] == np.histogram(array)[0].tolist()


def test_save_keeps_numbers_and_strings(tmp_path):
    plain = {"epoch": 3, "lr": 0.1, "one": 1.0, "best": -float("inf"), "done": False, "z": 2j}
    plain |= {"resume": None, "name": 'a "b"\n', "digits": "3", "betas": (0.9, 1e-300)}
    metadata = through_torch_save({"w": torch.ones(2), **plain}, tmp_path)[1]
    assert bridge.on_paths("convert", tmp_path / "saved.anything", tmp_path / "ours") == ""
    again = bridge.load(tmp_path / "ours")[1]
    assert repr(sorted(again.items())) == repr(sorted({**metadata, "format": "pt"}.items()))
    with safetensors.safe_open(tmp_path / "ours", "pt") as theirs:
        assert (theirs.keys(), theirs.metadata()["epoch"]) == (["w"], "3")
        assert float(theirs.metadata()["best"]) == plain["best"]
    assert bridge.on_paths("compare", tmp_path / "saved.anything", tmp_path / "ours")["close"]


def test_a_compiled_module_has_the_names_of_its_state_dict(tmp_path):
    model = torch.compile(nn.Sequential(nn.Linear(2, 2)), backend="eager")
    assert_same(through_torch_save(model, tmp_path)[0], model.state_dict())


def test_a_distributed_tensor_is_one_ranks_part(tmp_path):
    from torch.distributed import device_mesh, tensor

    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        mesh = device_mesh.init_device_mesh("cpu", (1,))
        t = torch.rand(2, 3)
        placements = {"w": tensor.Shard(0), "copied": tensor.Replicate()}
        saved = {name: tensor.distribute_tensor(t, mesh, [p]) for name, p in placements.items()}
        tensors, metadata, skipped = through_torch_save(saved, tmp_path)
    finally:
        torch.distributed.destroy_process_group()
    assert_same(tensors, {"w": t, "copied": t})
    assert (metadata, list(skipped)) == ({}, ["w"])
    assert "one rank's part" in skipped["w"]


def test_an_adam_of_python_is_close_to_one_of_cpp(tmp_path):
    def compared(steps=2, extra=(), kind=torch.optim.Adam, **settings):
        weight = nn.Parameter(torch.tensor([1.0, 2.0]))
        adam = kind([weight, *extra], lr=0.1, **settings)
        for _ in range(steps):
            weight.grad = weight.detach().cos()
            adam.step()
        torch.save(adam.state_dict(), tmp_path / "adam.pt")
        result = bridge.on_paths("compare_adam", tmp_path / "adam.pt")
        assert result["close"] == (not result["differing"] and not result["missing"])
        return [entry["name"] for entry in result["differing"]] + result["missing"]

    assert compared() == []
    assert "state.0.step" in compared(steps=3)
    assert compared(eps=1e-9) == ["param_groups.0.eps"]
    assert compared(kind=torch.optim.AdamW, weight_decay=0) == [
        "param_groups.0.decoupled_weight_decay"
    ]
    assert compared(extra=[nn.Parameter(torch.ones(1))]) == ["param_groups.0.params.1"]
