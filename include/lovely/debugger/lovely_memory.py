"""Reads a LibTorch tensor out of a stopped program, without running any of its code."""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass, field
from typing import Protocol

LAYOUT_SYMBOL = "lovely_debug_layout"
NO_LAYOUT = "include lovely/debugger.hpp, or preload liblovely_preload.so"

# In the order of c10::DeviceType, which only grows.
DEVICES = (
    "cpu cuda mkldnn opengl opencl ideep hip fpga maia xla vulkan metal xpu mps meta hpu ve lazy "
    "ipu mtia privateuseone"
)
# Subclasses of TensorImpl, by a part of their name.
CLASSES = {
    "SparseTensorImpl": "sparse_coo",
    "SparseCsrTensorImpl": "sparse_compressed",
    "NestedTensorImpl": "nested",
    "OpaqueTensorImpl": "mkldnn",
    "QTensorImpl": "quantized",
}


class Invalid(Exception):
    """The memory does not hold what it should."""


class Target(Protocol):
    """What a debugger provides."""

    def read(self, address: int, size: int) -> bytes:
        """Raises Invalid if the memory cannot be read."""

    def demangled(self, name: str) -> str:
        """The type that has this mangled name, or "" if none has."""


@dataclass
class Dtype:
    """A row of the C++ table of dtypes."""

    name: str
    label: str
    family: str
    scalar: int
    size: int


@dataclass
class Tensor:
    """A tensor's fields. `obstacle` says why its memory is not its values, if so."""

    dtype: Dtype
    device: str
    layout: str = ""
    sizes: list[int] = field(default_factory=list)
    strides: list[int] = field(default_factory=list)
    numel: int = 0
    obstacle: str = ""
    unreadable: str = ""
    data: int = 0
    negative: bool = False
    zero: bool = False
    conjugate: bool = False
    requires_grad: bool = False
    keeps_grad: bool = False
    grad_fn: str = ""
    # The addresses of the gradient's handle, and of its TensorImpl if it has one.
    grad_handle: int = 0
    grad: int = 0


class Reader:
    """Follows the table of offsets that lovely/debugger.hpp puts in the program."""

    def __init__(self, target: Target, table: int) -> None:
        self.target = target
        self.at: dict[str, int] = {}
        self.dtypes: dict[int, Dtype] = {}
        # Why no tensor can be read, if this LibTorch lacks a member that the table should have.
        self.obstacle = ""
        for line in target.read(table, 4096).split(b"\0")[0].decode().splitlines():
            key, *rest = line.split(" ")
            if key == "dtype":
                index, name, label, family, scalar, size = rest
                self.dtypes[int(index)] = Dtype(
                    name.lower(), label.lower(), family, int(scalar), int(size)
                )
            elif key == "missing":
                self.obstacle = f"this LibTorch lacks {rest[0]}"
            else:
                self.at[key] = int(rest[0])

    def number(self, address: int, code: str = "Q") -> int:
        """One integer, by its code in the struct module."""
        return int(struct.unpack("<" + code, self.target.read(address, struct.calcsize(code)))[0])

    def class_of(self, address: int) -> str:
        """An object's class. Garbage and freed memory have none.

        It comes from the type information, since LibTorch's symbols may not be loaded.
        """
        return self.type_name(self.number(self.number(address) - 8))

    def type_name(self, type_info: int) -> str:
        """The name in a std::type_info, or "" if it has none."""
        # Apple's arm64 sets the top bit of the pointer if other libraries may have the type too.
        start = self.number(type_info + 8) & ~(1 << 63)
        name = b""
        # Byte by byte: in a core, nothing after the name need be readable.
        while len(name) < 4096 and (byte := self.target.read(start + len(name), 1)) != b"\0":
            name += byte
        # g++ puts a star before the name of a class that is local to its file.
        found = re.fullmatch(rb"\*?([\w$.\x80-\xff]+)", name)
        return self.target.demangled(found[1].decode(errors="replace")) if found else ""

    def base_in(self, address: int, base: str) -> int | None:
        """The address of an object's base class `base`, if it has one.

        Debug information lacks LibTorch's classes, so this follows the type information.
        """

        def search(type_info: int, start: int, depth: int) -> int | None:
            if self.type_name(type_info) == base:
                return start
            kind = self.class_of(type_info) if depth < 64 else ""
            if kind.endswith("__si_class_type_info"):
                return search(self.number(type_info + 16), start, depth + 1)
            count = (
                self.number(type_info + 20, "I") if kind.endswith("__vmi_class_type_info") else 0
            )
            for entry in range(type_info + 24, type_info + 24 + 16 * count, 16):
                flags = self.number(entry + 8, "q")
                # The offset of a virtual base is kept in the virtual table.
                offset = (
                    self.number(self.number(start) + (flags >> 8), "q") if flags & 1 else flags >> 8
                )
                if (found := search(self.number(entry), start + offset, depth + 1)) is not None:
                    return found
            return None

        table = self.number(address)
        return search(self.number(table - 8), address + self.number(table - 16, "q"), 0)

    def tensor(self, impl: int) -> Tensor | None:
        """The tensor whose TensorImpl is at `impl`; None if it is undefined."""
        name = self.class_of(impl)
        if name == "c10::UndefinedTensorImpl":
            return None
        if "Tensor" not in name or self.number(impl + 8, "I") == 0:
            raise Invalid
        at = self.at
        dtype = self.dtypes.get(self.number(impl + at["dtype_index"], "H"))
        kind, index = struct.unpack("bb", self.target.read(impl + at["device"], 2))
        if dtype is None or kind < 0:
            raise Invalid
        devices = DEVICES.split()
        device = devices[kind] if kind < len(devices) else f"device{kind}"
        tensor = Tensor(dtype, device if index < 0 or device == "cpu" else f"{device}:{index}")
        if name == "c10::TensorImpl":
            self.read_shape(impl, tensor)
            self.find_data(impl, tensor)
        else:
            tensor.obstacle = next((v for k, v in CLASSES.items() if k in name), "wrapped")
            if tensor.obstacle not in ("quantized", "wrapped"):
                tensor.layout = tensor.obstacle
            if tensor.layout != "nested":
                self.read_shape(impl, tensor)
        self.read_autograd(impl, tensor)
        return tensor

    def read_shape(self, impl: int, tensor: Tensor) -> None:
        """Sizes and strides lie in the TensorImpl up to five dimensions, and outside it above."""
        rank = self.number(impl + self.at["sizes"])
        if rank > 10000:
            raise Invalid
        address, room = impl + self.at["sizes"] + 8, self.at["inline_rank"]
        if rank > room:
            address, room = self.number(address), rank
        both = struct.unpack(f"<{2 * room}q", self.target.read(address, 16 * room))
        tensor.sizes, tensor.strides = list(both[:rank]), list(both[room : room + rank])
        tensor.numel = self.number(impl + self.at["numel"], "q")
        if math.prod(tensor.sizes) != tensor.numel or min(tensor.sizes, default=0) < 0:
            raise Invalid

    def find_data(self, impl: int, tensor: Tensor) -> None:
        """Checks, as the C++ code does, that every element lies inside the storage."""
        at = self.at
        keys = self.number(impl + at["keys"])
        tensor.negative = bool(keys & at["negative_key"])
        tensor.conjugate = bool(keys & at["conjugate_key"])
        tensor.zero = bool(keys & at["zero_key"])
        if keys & at["python_key"]:
            tensor.obstacle = "Python subclass"
        elif tensor.device not in ("cpu", "meta"):
            tensor.obstacle = "on a device"
        if tensor.obstacle or tensor.device == "meta" or tensor.numel == 0 or tensor.zero:
            return
        storage = self.number(impl + at["storage"])
        offset = self.number(impl + at["storage_offset"], "q")
        if offset < 0 or min(tensor.strides, default=0) < 0:
            raise Invalid
        last = offset + sum((n - 1) * step for n, step in zip(tensor.sizes, tensor.strides))
        needed, held = (last + 1) * tensor.dtype.size, self.number(storage + at["storage_bytes"])
        data = self.number(storage + at["storage_data"])
        if needed > held:
            tensor.unreadable = f"storage holds {held} of {needed} bytes"
        elif data == 0:
            tensor.unreadable = "null data pointer"
        tensor.data = data + offset * tensor.dtype.size

    def read_autograd(self, impl: int, tensor: Tensor, is_base: bool = False) -> None:
        """A view requires grad if its base does."""
        at = self.at
        meta = self.number(impl + at["autograd"])
        if meta == 0:
            return
        node = self.number(meta + at["grad_fn"])
        tensor.requires_grad = bool(node or self.number(meta + at["requires_grad"], "B"))
        if is_base:
            return
        stale = False
        if self.number(meta + at["is_view"], "B") and self.number(meta + at["has_base"], "B"):
            base = Tensor(tensor.dtype, tensor.device)
            self.read_autograd(self.number(meta + at["base"]), base, is_base=True)
            tensor.requires_grad |= base.requires_grad
            version = self.number(self.number(impl + at["version_counter"]) + at["version"], "I")
            stale = version != self.number(meta + at["view_version"], "I")
        if not tensor.requires_grad:
            return
        if stale:  # LibTorch makes a new node when it is next asked.
            tensor.grad_fn = "(stale view)"
        elif node:
            tensor.grad_fn = self.class_of(node).replace("torch::autograd::generated::", "")
        tensor.keeps_grad = not node or bool(self.number(meta + at["retains_grad"], "B"))
        tensor.grad_handle = meta + at["grad"]
        grad = self.number(tensor.grad_handle)
        if tensor.keeps_grad and self.class_of(grad) != "c10::UndefinedTensorImpl":
            tensor.grad = grad
