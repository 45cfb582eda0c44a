"""Sets lovely up in lldb: `command script import` this file."""

from __future__ import annotations

import ctypes
import functools
import locale
import os

import lldb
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


def summary(value: lldb.SBValue, _: object) -> str:
    """The line of a tensor, or of one behind a pointer or a reference."""
    target = value.GetTarget()
    symbols = target.FindSymbols(LAYOUT_SYMBOL)
    if symbols.GetSize() == 0:
        return f"<{NO_LAYOUT}>"
    table = symbols.GetContextAtIndex(0).GetSymbol().GetStartAddress().GetLoadAddress(target)
    indirect = value.GetType().IsPointerType() or value.GetType().IsReferenceType()
    address = value.GetValueAsUnsigned() if indirect else value.GetLoadAddress()
    if address == lldb.LLDB_INVALID_ADDRESS:
        return OPTIMIZED_OUT
    try:
        reader = Reader(LldbTarget(target), table)
        if reader.obstacle:
            return f"<{reader.obstacle}>"
        advice = "`script lovely_lldb.limit = N` reads a dense CPU tensor up to N"
        return Printer(reader, limit, needs_ascii(), advice).line(reader.number(address))
    except Invalid:
        return INVALID


def __lldb_init_module(debugger: lldb.SBDebugger, _: object) -> None:
    debugger.HandleCommand(f"type summary add -F {__name__}.summary at::Tensor at::TensorBase")
