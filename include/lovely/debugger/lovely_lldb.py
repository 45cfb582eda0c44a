"""Sets lovely up in lldb: `command script import` this file."""

from __future__ import annotations

import ctypes
import functools
import locale
import os
from collections.abc import Sequence

import lldb
from lovely_containers import KINDS, LISTS, MAPS, Containers, kind_named, printable
from lovely_line import DEFAULT_LIMIT, INVALID, OPTIMIZED_OUT, Printer
from lovely_memory import LAYOUT_SYMBOL, NO_LAYOUT, Invalid, Reader

limit = DEFAULT_LIMIT


class LldbTarget:
    """Implements lovely_memory.Target."""

    def __init__(self, target: lldb.SBTarget) -> None:
        self._target = target

    def read(self, address: int, size: int) -> bytes:
        error = lldb.SBError()
        valid = 0 <= address < 1 << 64
        data = self._target.GetProcess().ReadMemory(address, size, error) if valid else None
        if data is None or len(data) != size:
            raise Invalid
        return bytes(data)

    @staticmethod
    @functools.cache
    def demangled(name: str) -> str:
        """By the C++ runtime that lldb itself runs on. Cached, since its answer is never freed."""
        demangle = getattr(ctypes.CDLL(None), "__cxa_demangle")
        demangle.restype = ctypes.c_char_p
        return str((demangle(name.encode(), None, None, None) or b"").decode(errors="replace"))


def needs_ascii() -> bool:
    """Python takes the C locale for UTF-8, so the environment decides."""
    name = os.environ.get("LC_ALL") or os.environ.get("LANG")
    return name in ("C", "POSIX") or "UTF" not in locale.getpreferredencoding().upper()


class Unreadable(Exception):
    """Holds the text that stands in for the value."""


def reader_for(value: lldb.SBValue) -> Reader:
    """Raises Unreadable if the program has no usable table of offsets."""
    target = value.GetTarget()
    symbols = target.FindSymbols(LAYOUT_SYMBOL)
    if symbols.GetSize() == 0:
        raise Unreadable(f"<{NO_LAYOUT}>")
    table = symbols.GetContextAtIndex(0).GetSymbol().GetStartAddress().GetLoadAddress(target)
    reader = Reader(LldbTarget(target), table)
    if reader.obstacle:
        raise Unreadable(f"<{reader.obstacle}>")
    return reader


def locate(value: lldb.SBValue) -> tuple[lldb.SBType, int]:
    """The type and the address of a value, or of what it points or refers to."""
    value = value.GetNonSyntheticValue()
    value_type = value.GetType().GetCanonicalType()
    address = value.GetLoadAddress()
    if value_type.IsPointerType():
        value_type, address = value_type.GetPointeeType(), value.GetValueAsUnsigned()
    elif value_type.IsReferenceType():
        value_type, address = value_type.GetDereferencedType(), value.GetValueAsUnsigned()
    if address == lldb.LLDB_INVALID_ADDRESS:
        raise Unreadable(OPTIMIZED_OUT)
    return value_type.GetCanonicalType().GetUnqualifiedType(), address


def summary(value: lldb.SBValue, _: object) -> str:
    """The line of a tensor, of an optional one or of an IValue that holds one."""
    try:
        reader, (value_type, address) = reader_for(value), locate(value)
        kind = kind_named(value_type.GetName()) or "tensor"
        handle = Containers(reader).lone_handle(kind, address, value_type.GetName())
        if handle is None and kind == "ivalue":
            return f"IValue {value.GetChildMemberWithName('tag').GetValue()}"
        if handle is None:
            return "nullopt"
        advice = "`script lovely_lldb.limit = N` reads a dense CPU tensor up to N"
        return Printer(reader, limit, needs_ascii(), advice).line(reader.number(handle))
    except Unreadable as error:
        return str(error)
    except Invalid:
        return INVALID


class Children:
    """lldb's synthetic children: the tensors of a list or a map."""

    def __init__(self, value: lldb.SBValue, _: object) -> None:
        self._value = value
        self._names: list[str] | None = None
        self._handles: Sequence[int] = ()
        self.title = ""

    def update(self) -> bool:
        """False tells lldb to ask again at the next stop."""
        self._names, self._handles = None, ()
        try:
            containers, (value_type, address) = (
                Containers(reader_for(self._value)),
                locate(self._value),
            )
            kind = kind_named(value_type.GetName())
            if kind in MAPS:
                items = containers.named(kind, address)
                self._names = [f'["{printable(name, needs_ascii())}"]' for name, _ in items]
                self._handles = [handle for _, handle in items]
            else:
                self._handles = containers.elements(address, kind == "vector")
            self._tensor_type = value_type.GetTemplateArgumentType(int(kind in MAPS))
            self.title = f"{MAPS.get(kind) or LISTS.get(kind)} of {len(self._handles)}"
        except Unreadable as error:
            self.title = str(error)
        except Invalid:
            self.title = "<not a container of tensors: unconstructed or freed>"
        return False

    def num_children(self) -> int:
        return len(self._handles)

    def get_child_index(self, name: str) -> int:
        if self._names is not None:
            return self._names.index(name) if name in self._names else -1
        return int(name[1:-1]) if name[1:-1].isdigit() else -1

    def get_child_at_index(self, index: int) -> lldb.SBValue | None:
        if not 0 <= index < len(self._handles):
            return None
        name = f"[{index}]" if self._names is None else self._names[index]
        return self._value.CreateValueFromAddress(name, self._handles[index], self._tensor_type)


def title(value: lldb.SBValue, _: object) -> str:
    """What stands before the children."""
    children = Children(value, None)
    children.update()
    return children.title


def __lldb_init_module(debugger: lldb.SBDebugger, _: object) -> None:
    for kind, pattern in KINDS.items():
        # lldb's regular expressions have no group that does not capture.
        names = '--regex "^' + pattern.replace("(?:", "(") + '$"'
        if kind in LISTS or kind in MAPS:
            debugger.HandleCommand(
                f"type synthetic add --skip-pointers -l {__name__}.Children {names}"
            )
            debugger.HandleCommand(
                f"type summary add --skip-pointers --expand -F {__name__}.title {names}"
            )
        else:
            debugger.HandleCommand(f"type summary add -F {__name__}.summary {names}")
