"""gdb's pretty-printers. They only read memory: a call into the program crashes gdb under IDEs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import gdb
import lovely_gdb_target as target
from lovely_line import INVALID, OPTIMIZED_OUT
from lovely_memory import Invalid

TEXT_MARK = b"\0lovely\0"


def runs_under_an_ide() -> bool:
    """gdb has no way to ask, and its console would print every child after the line."""
    try:
        arguments = Path("/proc/self/cmdline").read_bytes().replace(b"\0", b" ")
    except OSError:
        return False
    return bool(re.search(rb" --?(i|interp\w*|ui)[= ](mi\d?|dap) ", arguments))


def tensor_at(address: int) -> gdb.Value:
    """As a value that expands in turn, or as its line if the program lacks the type."""
    try:
        tensor_type = gdb.lookup_type("at::Tensor")
        if tensor_type.sizeof == 8:
            return gdb.Value(address).cast(tensor_type.pointer()).dereference()
    except gdb.error:
        pass
    return text_row(target.printer().line(target.reader().number(address)))


def text_row(text: str) -> gdb.Value:
    """A plain string would expand into characters, so it goes as marked bytes for TextPrinter."""
    raw = TEXT_MARK + text.encode()
    return gdb.Value(raw, gdb.lookup_type("char").volatile().array(len(raw) - 1))


def text_in(value: gdb.Value) -> str | None:
    """The text that text_row was given, if it made this value."""
    # Never ask an array for its address: gdb would call malloc in the program to give it one.
    if value.type.code != gdb.TYPE_CODE_ARRAY or value.type.sizeof > 4096:
        return None
    if not str(value.type).startswith("volatile char ["):
        return None
    try:
        raw = bytes(int(value[i]) & 0xFF for i in range(value.type.sizeof))
    except gdb.error:
        return None
    return raw[len(TEXT_MARK) :].decode() if raw.startswith(TEXT_MARK) else None


class TextPrinter:
    """For a row of an IDE's pane."""

    def __init__(self, text: str) -> None:
        self._text = text

    def to_string(self) -> str:
        return self._text


class TensorPrinter:
    """For a tensor, an optional one or an IValue, also behind a pointer or a reference."""

    def __init__(self, value: gdb.Value) -> None:
        self._value = value

    def to_string(self) -> str:
        try:
            prefix = ""
            if self._value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR:
                prefix = f"{int(self._value):#x} "
            impl = target.impl_of(self._value)
            return prefix + ("nullopt" if impl is None else target.printer().line(impl))
        except Invalid:
            return prefix + INVALID
        except gdb.error:
            return OPTIMIZED_OUT


class ExpandingTensorPrinter(TensorPrinter):
    """Adds the rows of an IDE's pane."""

    def children(self) -> Iterator[tuple[str, gdb.Value]]:
        # Under MI, gdb 13 shows "{...}" in place of the line of anything that has children.
        yield "summary", text_row(self.to_string())
        try:
            impl = target.impl_of(self._value)
            tensor = None if impl is None else target.reader().tensor(impl)
        except (Invalid, gdb.error):
            return
        if tensor is None:
            return
        if tensor.layout != "nested":
            yield "sizes", text_row(str(tensor.sizes))
        if not tensor.layout:
            yield "strides", text_row(str(tensor.strides))
        yield "dtype", text_row(tensor.dtype.name)
        yield "device", text_row(tensor.device)
        if tensor.grad:
            yield "grad", tensor_at(tensor.grad_handle)


class ListPrinter:
    """For a std::vector, whose own printer does not load with conda's libstdc++, or an ArrayRef."""

    def __init__(self, address: int, is_vector: bool) -> None:
        try:
            self._handles = target.reader().list_handles(address, is_vector)
            self._title = f"{'std::vector' if is_vector else 'ArrayRef'} of {len(self._handles)}"
        except Invalid:
            self._handles, self._title = range(0), "<not a list of tensors: unconstructed or freed>"

    def to_string(self) -> str:
        return self._title

    def display_hint(self) -> str:
        return "array"

    def children(self) -> Iterator[tuple[str, gdb.Value]]:
        for index, handle in enumerate(self._handles):
            yield f"[{index}]", tensor_at(handle)


class Lookup:
    """The entry in gdb.pretty_printers; `disable pretty-printer global lovely` turns it off."""

    def __init__(self) -> None:
        self.name = "lovely"
        self.enabled = True
        self._for_tensors = ExpandingTensorPrinter if runs_under_an_ide() else TensorPrinter

    def __call__(self, value: gdb.Value) -> TensorPrinter | ListPrinter | TextPrinter | None:
        if (text := text_in(value)) is not None:
            return TextPrinter(text)
        kind = target.kind_of(value.type)[0]
        reader = target.find_reader(gdb.selected_inferior().num) if kind else None
        if reader is None or reader.obstacle:
            return None
        try:
            is_pointer = value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR
            if is_pointer and (kind in ("vector", "array") or int(value) == 0):
                return None
            if kind in ("vector", "array"):
                address = target.referent(value).address
                return None if address is None else ListPrinter(int(address), kind == "vector")
            if kind == "ivalue" and target.impl_of(value) is None:
                return None
        except (Invalid, gdb.error):
            return None
        return self._for_tensors(value)
