"""gdb's pretty-printers. They only read memory: a call into the program crashes gdb under IDEs."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import gdb
import lovely_gdb_target as target
from lovely_containers import LISTS, MAPS, Containers, printable
from lovely_line import INVALID, OPTIMIZED_OUT
from lovely_memory import Invalid

TEXT_MARK = b"\0lovely\0"
# A row of text holds 4096 bytes, and a character takes up to four.
LONGEST_NAME = 1000


@functools.cache
def ide_protocol() -> str:
    """Which of mi and dap an IDE speaks, if any. gdb has no way to ask."""
    try:
        arguments = Path("/proc/self/cmdline").read_bytes().replace(b"\0", b" ")
    except OSError:
        return ""
    found = re.search(rb" --?(?:i|interp\w*|ui)[= ](mi|dap)\d? ", arguments)
    return found[1].decode() if found else ""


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

    def __init__(self, kind: str, address: int) -> None:
        try:
            self._handles = Containers(target.reader()).elements(address, kind == "vector")
            self._title = f"{LISTS[kind]} of {len(self._handles)}"
        except Invalid:
            self._handles, self._title = range(0), "<not a list of tensors: unconstructed or freed>"

    def to_string(self) -> str:
        return self._title

    def display_hint(self) -> str:
        return "array"

    def children(self) -> Iterator[tuple[str, gdb.Value]]:
        for index, handle in enumerate(self._handles):
            yield f"[{index}]", tensor_at(handle)


class MapPrinter:
    """For an OrderedDict or a map, from strings to tensors."""

    def __init__(self, kind: str, address: int) -> None:
        try:
            self._items = Containers(target.reader()).named(kind, address)
            self._title = f"{MAPS[kind]} of {len(self._items)}"
        except Invalid:
            self._items, self._title = [], "<not a map of tensors: unconstructed or freed>"

    def to_string(self) -> str:
        return self._title

    def display_hint(self) -> str | None:
        """DAP would show the keys and the values of a map as separate rows."""
        return None if ide_protocol() == "dap" else "map"

    def children(self) -> Iterator[tuple[str, gdb.Value]]:
        ascii_only = target.needs_ascii()
        for index, (name, handle) in enumerate(self._items):
            key = f'"{printable(name, ascii_only)[:LONGEST_NAME]}"'
            if self.display_hint():
                yield f"[{2 * index}]", text_row(key)
                yield f"[{2 * index + 1}]", tensor_at(handle)
            else:
                yield f"[{key}]", tensor_at(handle)


class Lookup:
    """The entry in gdb.pretty_printers; `disable pretty-printer global lovely` turns it off."""

    def __init__(self) -> None:
        self.name = "lovely"
        self.enabled = True
        # The console would print every child after the line.
        self._for_tensors = ExpandingTensorPrinter if ide_protocol() else TensorPrinter

    def __call__(
        self, value: gdb.Value
    ) -> TensorPrinter | ListPrinter | MapPrinter | TextPrinter | None:
        if (text := text_in(value)) is not None:
            return TextPrinter(text)
        kind = target.kind_of(value.type)[0]
        reader = target.find_reader(gdb.selected_inferior().num) if kind else None
        if reader is None or reader.obstacle:
            return None
        try:
            is_pointer = value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR
            is_container = kind in LISTS or kind in MAPS
            if is_pointer and (is_container or int(value) == 0):
                return None
            if is_container:
                address = target.referent(value).address
                printer = ListPrinter if kind in LISTS else MapPrinter
                return None if address is None else printer(kind, int(address))
            if kind == "ivalue" and target.impl_of(value) is None:
                return None
        except (Invalid, gdb.error):
            return None
        return self._for_tensors(value)
