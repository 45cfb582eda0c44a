"""Calls from gdb into the program; see lovely/debugger.hpp. A failed call raises gdb.error."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import gdb
import lovely_gdb_target as target
from lovely_containers import Contents

ASCII, ONE_THREAD, COLOR = 1, 2, 4
# SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV: the program may have died holding malloc's lock.
FATAL_SIGNALS = (4, 6, 7, 8, 11)


def why_not_call() -> str:
    """Why running code in the program is impossible or unsafe, or ""."""
    if not target.is_live():
        return "this is a core dump"
    with contextlib.suppress(gdb.error):
        if int(gdb.parse_and_eval("$_siginfo.si_signo")) in FATAL_SIGNALS:
            return "the program has crashed"
    return ""


@contextlib.contextmanager
def undisturbed_call() -> Iterator[None]:
    """No breakpoint stops inside the call, and a crash there unwinds to where we were."""
    enabled = [point for point in gdb.breakpoints() if point.enabled]
    try:
        unwinds = gdb.parameter(setting := "unwind-on-signal")
    except RuntimeError:  # That is its name from gdb 15, which warns of the old one.
        unwinds = gdb.parameter(setting := "unwindonsignal")
    gdb.execute(f"set {setting} on", to_string=True)
    for point in enabled:
        point.enabled = False
    try:
        yield
    finally:
        for point in enabled:
            point.enabled = True
        gdb.execute(f"set {setting} {'on' if unwinds else 'off'}", to_string=True)


def flags() -> int:
    """With other threads locked, LibTorch's pool would never answer."""
    bits = ASCII * target.needs_ascii() | ONE_THREAD * (gdb.parameter("scheduler-locking") == "on")
    return int(bits | COLOR * (os.isatty(1) and bool(gdb.parameter("style enabled"))))


def call(function: str, parameters: str, *arguments: int) -> gdb.Value:
    """The cast stands in for debug information."""
    with undisturbed_call():
        listed = ", ".join(map(str, arguments))
        return gdb.parse_and_eval(f"((const char* (*)({parameters})){function})({listed})")


def view_of(impl: int, view: int, depth: int) -> str:
    """The text of one tensor."""
    text = call("lovely_debug_text", "unsigned long, int, int, int", impl, view, depth, flags())
    return str(text.string("utf-8", "backslashreplace"))


def encoded(field: int | str | Contents) -> bytes:
    """As DebugRequest reads it in C++."""
    if isinstance(field, int):
        return b"%d " % field
    if isinstance(field, str):
        raw = field.encode(errors="surrogateescape")
        return encoded(len(raw)) + raw
    fields: list[int | str] = [len(field.entries)]
    for entry in field.entries:
        fields += [entry.name, entry.impl, entry.role]
    fields += [len(field.unseen), *(text for leaf in field.unseen for text in leaf)]
    fields += [len(field.modes), *(part for mode in field.modes for part in mode)]
    return b"".join(map(encoded, fields))


def ask(*fields: int | str | Contents) -> str:
    """The answer to a command and its arguments."""
    request = b"".join(map(encoded, fields))
    address = int(call("lovely_debug_reserve", "unsigned long", len(request)))
    gdb.selected_inferior().write_memory(address, request)
    return str(call("lovely_debug_answer", "int", flags()).string("utf-8", "backslashreplace"))
