"""gdb's `lovely` command and `$lovely_has_nan`."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

import gdb
import lovely_gdb_target as target
from lovely_gdb_printers import tensor_at
from lovely_line import INVALID, OPTIMIZED_OUT, obstacle, state_without_values
from lovely_memory import Invalid
from lovely_values import has_nan

# The arguments of lovely_debug_text; see lovely/debugger.hpp.
VIEWS = {"plain": 1, "verbose": 2, "describe": 3, "plot": 4, "rgb": 5, "chans": 6}
ASCII, ONE_THREAD, COLOR = 1, 2, 4
# SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV: the program may have died holding malloc's lock.
FATAL_SIGNALS = (4, 6, 7, 8, 11)


def checked_impl(value: gdb.Value) -> int:
    """The address of a valid TensorImpl; anything else is an error for the user."""
    if target.kind_of(value.type)[0] not in ("tensor", "optional", "ivalue"):
        raise gdb.GdbError(f"lovely: the value must be a tensor, but has the type {value.type}")
    try:
        impl = target.impl_of(value)
        if impl is None:
            raise gdb.GdbError("lovely: the value holds no tensor")
        target.reader().tensor(impl)
    except Invalid:
        raise gdb.GdbError(INVALID) from None
    except gdb.error:
        raise gdb.GdbError(OPTIMIZED_OUT) from None
    return impl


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
    unwinds = "is on" in gdb.execute("show unwindonsignal", to_string=True)
    gdb.execute("set unwindonsignal on", to_string=True)
    for point in enabled:
        point.enabled = False
    try:
        yield
    finally:
        for point in enabled:
            point.enabled = True
        gdb.execute(f"set unwindonsignal {'on' if unwinds else 'off'}", to_string=True)


def call_program(impl: int, view: int, depth: int) -> str:
    """With other threads locked, LibTorch's pool would never answer."""
    flags = ASCII * target.needs_ascii() | ONE_THREAD * (gdb.parameter("scheduler-locking") == "on")
    flags |= COLOR * (os.isatty(1) and bool(gdb.parameter("style enabled")))
    function = "((const char* (*)(unsigned long, int, int, int))lovely_debug_text)"
    with undisturbed_call():
        return str(
            gdb.parse_and_eval(f"{function}({impl}, {view}, {depth}, {flags})").string("utf-8")
        )


def parse(arguments: str) -> tuple[int, int, str]:
    """The view, the depth and the expression."""
    view = depth = 0
    while flag := re.match(r"\s*--?([a-z]+)(?:\s+|=|$)", arguments):
        arguments = arguments[flag.end() :]
        if flag[1] == "depth" and (levels := re.match(r"\d{1,2}\s+", arguments)):
            depth, arguments = int(levels[0]), arguments[levels.end() :]
        elif flag[1] in VIEWS:
            view = VIEWS[flag[1]]
        else:
            raise gdb.GdbError(
                f"lovely: -{flag[1]} is no flag, or lacks its number; see `help lovely`"
            )
    if not arguments.strip():
        raise gdb.GdbError("lovely: expected an expression; see `help lovely`")
    return view, depth, arguments


def evaluate(expression: str) -> gdb.Value:
    """Also `list[3]`, where the program has no operator[] for gdb to call."""
    if indexed := re.fullmatch(r"(.+)\[(\d+)\]\s*", expression):
        outer = gdb.parse_and_eval(indexed[1])
        kind, is_indirect = target.kind_of(outer.type)
        if kind in ("vector", "array") and outer.type.strip_typedefs().code != gdb.TYPE_CODE_PTR:
            address = int((outer.referenced_value() if is_indirect else outer).address)
            try:
                handles = target.reader().list_handles(address, kind == "vector")
                return tensor_at(handles[int(indexed[2])])
            except (Invalid, IndexError):
                raise gdb.GdbError(f"lovely: the list has no element {indexed[2]}") from None
    return gdb.parse_and_eval(expression)


class Command(gdb.Command):  # type: ignore[misc]
    """Summarize a tensor by calling lovely in the program.
    Usage: lovely [-depth N] [-plain | -verbose | -describe | -plot | -rgb | -chans] EXPR

    Reads CUDA, sparse and large tensors, which `print` does not.
      -depth N    also summarize slices, N levels down
      -plain      print the values, as Python does
      -verbose    print the line and the values
      -describe   print strides, memory and flags
      -plot       draw a large histogram
      -rgb        draw [..., C, H, W] as images
      -chans      draw [..., H, W] through a colour map
    On a core dump or after a crash it reads memory instead, at any size, and flags do not apply.

    `print` reads at most `show lovely-limit` elements.
    For conditional breakpoints: break LOCATION if $lovely_has_nan(EXPR)"""

    def __init__(self) -> None:
        super().__init__("lovely", gdb.COMMAND_DATA, gdb.COMPLETE_EXPRESSION)

    def invoke(self, arguments: str, _from_tty: bool) -> None:
        view, depth, expression = parse(arguments)
        try:
            impl = checked_impl(evaluate(expression))
        except gdb.error as error:
            raise gdb.GdbError(str(error)) from None
        reason = why_not_call()
        if not reason:
            try:
                gdb.write(call_program(impl, view, depth) + "\n")
                return
            except gdb.error as error:
                reason = f"the call failed: {str(error).splitlines()[0]}"
        printer = target.printer()
        printer.limit, printer.advice = 1 << 63, reason
        gdb.write(f"{printer.line(impl)}\n(read from memory, without flags: {reason})\n")


class HasNan(gdb.Function):  # type: ignore[misc]
    """$lovely_has_nan(TENSOR): 1 if a dense CPU tensor holds a NaN, else 0.
    Only reads memory, at any size. A tensor that it cannot read is an error, never a 0."""

    def __init__(self) -> None:
        super().__init__("lovely_has_nan")

    def invoke(self, value: gdb.Value) -> int:
        tensor = target.reader().tensor(checked_impl(value))
        if tensor is None or state_without_values(tensor) == "empty":
            return 0
        if reason := state_without_values(tensor) or obstacle(tensor):
            raise gdb.GdbError(f"$lovely_has_nan cannot read this tensor: {reason}")
        try:
            return int(has_nan(target.reader().target, tensor))
        except Invalid:
            raise gdb.GdbError("$lovely_has_nan cannot read this tensor's memory") from None
