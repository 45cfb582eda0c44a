"""Writes dense CPU tensors from memory as lovely::save does, where that cannot be called."""

from __future__ import annotations

import contextlib
import json
import os
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lovely_containers import Contents, printable
from lovely_line import obstacle, state_without_values
from lovely_memory import Reader, Target, Tensor
from lovely_values import LARGEST_READ, code_of, is_integral, read_bytes, read_parts

# What safetensors and NumPy call each dtype; the twin of detail/file_formats/dtype_names.hpp.
DTYPES = {
    "bool": ("BOOL", "b1"),
    **{f"uint{8 * n}": (f"U{8 * n}", f"u{n}") for n in (1, 2, 4, 8)},
    **{f"int{8 * n}": (f"I{8 * n}", f"i{n}") for n in (1, 2, 4, 8)},
    **{f"float{8 * n}": (f"F{8 * n}", f"f{n}") for n in (2, 4, 8)},
    "bfloat16": ("BF16", ""),
    "complex64": ("C64", "c8"),
    "complex128": ("", "c16"),
    "float8_e4m3fn": ("F8_E4M3", ""),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", ""),
    "float8_e5m2": ("F8_E5M2", ""),
    "float8_e5m2fnuz": ("F8_E5M2FNUZ", ""),
    "float8_e8m0fnu": ("F8_E8M0", ""),
}
OTHER_FORMATS = (".pt", ".pth", ".npz", ".ckpt", ".pkl", ".bin")
FLIP_SIGN = bytes(byte ^ 0x80 for byte in range(256))


class Refused(Exception):
    """Says why the file cannot be written."""


def data_of(target: Target, tensor: Tensor) -> Iterator[bytes]:
    """The logical values in row-major order."""
    size = tensor.dtype.size
    dims = [(n, step * size) for n, step in zip(tensor.sizes, tensor.strides) if n > 1]
    if tensor.zero or tensor.numel == 0:
        for done in range(0, tensor.numel * size, LARGEST_READ):
            yield bytes(min(LARGEST_READ, tensor.numel * size - done))
    elif tensor.negative and is_integral(tensor):
        for values in read_parts(target, tensor, dims):
            yield struct.pack(f"<{len(values)}{code_of(tensor)}", *values)
    else:
        # The sign of each part of an element is the top bit of its last byte.
        signs = {size - 1} if tensor.negative != tensor.conjugate else set()
        if tensor.negative and tensor.dtype.family == "complex":
            signs.add(size // 2 - 1)
        for raw in map(bytearray, read_bytes(target, tensor.data, size, dims)):
            for sign in signs:
                raw[sign::size] = raw[sign::size].translate(FLIP_SIGN)
            yield bytes(raw)


def check(name: str, tensor: Tensor, as_npy: bool) -> None:
    """Raises Refused unless memory alone gives the values, and the format has their dtype."""
    reason = state_without_values(tensor)
    reason = "" if reason == "empty" else reason or obstacle(tensor)
    if tensor.negative and tensor.dtype.name.startswith("float8"):
        reason = "a negative view of float8"
    if tensor.numel * tensor.dtype.size >= 1 << 48:
        reason = "larger than a disk"
    if reason:
        raise Refused(
            f'each tensor must be a dense CPU one, but "{printable(name, True)}" is {reason}'
        )
    if not DTYPES.get(tensor.dtype.name, ("", ""))[as_npy]:
        got = f'"{printable(name, True)}" is {tensor.dtype.name}'
        raise Refused(f"each dtype must be one that the format has, but {got}")


def npy_header(tensor: Tensor) -> bytes:
    """Version 1."""
    dtype = "<|"[tensor.dtype.size == 1] + DTYPES[tensor.dtype.name][1]
    text = repr({"descr": dtype, "fortran_order": False, "shape": tuple(tensor.sizes)})
    text += " " * (63 - (10 + len(text)) % 64) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode()


def widest_first(tensors: dict[str, Tensor]) -> list[str]:
    """The order of the data, which keeps every tensor aligned."""
    return sorted(tensors, key=lambda name: -tensors[name].dtype.size)


def safetensors_header(tensors: dict[str, Tensor]) -> bytes:
    """With the order of the names in its metadata."""
    ranks = {name: rank for rank, name in enumerate(sorted(tensors))}
    order = " ".join(str(ranks[name]) for name in tensors)
    header: dict[str, object] = {"__metadata__": {"format": "pt", "lovely.order": order}}
    end = 0
    for name in widest_first(tensors):
        tensor = tensors[name]
        start, end = end, end + tensor.numel * tensor.dtype.size
        header[name] = {
            "dtype": DTYPES[tensor.dtype.name][0],
            "shape": tensor.sizes,
            "data_offsets": [start, end],
        }
    text = json.dumps(header)
    text += " " * (-(8 + len(text)) % 64)
    return struct.pack("<Q", len(text)) + text.encode()


def tensors_of(reader: Reader, contents: Contents, as_npy: bool) -> dict[str, Tensor]:
    """The defined ones, once it is sure that all can be written."""
    for name, kind in contents.unseen:
        place = printable(name, True)
        raise Refused(f'it must see all of the value, but cannot look into the {kind} at "{place}"')
    tensors: dict[str, Tensor] = {}
    for entry in contents.entries:
        if (tensor := reader.tensor(entry.impl)) is None:
            continue
        is_utf8 = not any("\udc80" <= c <= "\udcff" for c in entry.name)
        if not is_utf8 or entry.name in tensors or entry.name == "__metadata__":
            got = printable(entry.name, True)
            raise Refused(
                f'each name must be UTF-8, unique and not "__metadata__", but got "{got}"'
            )
        check(entry.name, tensor, as_npy)
        tensors[entry.name] = tensor
    if contents.entries and not tensors:
        raise Refused(
            "the value must hold a defined tensor or be empty, but it holds only undefined ones"
        )
    if as_npy and len(tensors) != 1:
        raise Refused(f"a .npy file must hold one tensor, but got {len(tensors)}")
    return tensors


def take_permissions(draft: Path, old: os.stat_result) -> None:
    """Another group gets no more than everyone had, and nobody gets setuid or setgid."""
    for owner in (-1, old.st_uid):
        with contextlib.suppress(OSError):
            os.chown(draft, owner, old.st_gid)
    allowed = 0o777 if draft.stat().st_gid == old.st_gid else 0o707 | (old.st_mode & 0o7) << 3
    draft.chmod(old.st_mode & allowed)


def save(reader: Reader, contents: Contents, path: Path) -> None:
    """Raises Refused, Invalid or OSError, and then leaves an earlier file whole."""
    if path.suffix.lower() in OTHER_FORMATS:
        raise Refused(
            f"the path must not name another format than .safetensors or .npy, but got {path}"
        )
    as_npy = path.suffix.lower() == ".npy"
    tensors = tensors_of(reader, contents, as_npy)
    is_stream = path.exists() and any(os.path.samestat(path.stat(), os.fstat(n)) for n in (1, 2))
    path = path.resolve()
    if is_stream or (path.exists() and not path.is_file()):
        raise Refused(f"the path must name a regular file, but got {path}")
    if not path.parent.is_dir():
        raise Refused(f"its folder must exist, but got {path.parent}: No such file or directory")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / "draft"
        with draft.open("wb") as file:
            file.write(npy_header(*tensors.values()) if as_npy else safetensors_header(tensors))
            for name in widest_first(tensors):
                file.writelines(data_of(reader.target, tensors[name]))
        if path.exists():
            take_permissions(draft, path.stat())
        draft.replace(path)
