"""gdb's `lovely` command and `$lovely_has_nan`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gdb
import lovely_files
import lovely_gdb_calls as calls
import lovely_gdb_target as target
from lovely_containers import Contents, printable
from lovely_gdb_expressions import checked_contents, masked
from lovely_line import obstacle, state_without_values
from lovely_memory import Invalid
from lovely_values import has_nan

# The views of lovely_debug_text; see lovely/debugger.hpp.
VIEWS = {"plain": 1, "verbose": 2, "describe": 3, "plot": 4, "rgb": 5, "chans": 6}
NARROWEST_TABLE = 40


@dataclass
class Request:
    """The arguments of the command."""

    expression: str
    view: int = 0
    depth: int = 0
    file: str = ""
    compares: bool = False


def parse(arguments: str) -> Request:
    """Raises gdb.GdbError for flags that do not exist, or do not go together."""
    request = Request(arguments)
    while flag := re.match(r"\s*--?([a-z]+)(?:\s+|=|$)", request.expression):
        rest = request.expression[flag.end() :]
        if flag[1] == "depth" and (levels := re.match(r"\d{1,2}\s+", rest)):
            request.depth, rest = int(levels[0]), rest[levels.end() :]
        elif flag[1] == "save" and (file := re.match(r'"([^"]+)"|(\S+)', rest)):
            request.file, rest = file[1] or file[2], rest[file.end() :]
        elif flag[1] == "compare":
            request.compares = True
        elif flag[1] in VIEWS:
            request.view = VIEWS[flag[1]]
        else:
            raise gdb.GdbError(
                f"lovely: -{flag[1]} is no flag, or lacks its argument; see `help lovely`"
            )
        request.expression = rest
    request.expression = request.expression.strip()
    if not request.expression:
        raise gdb.GdbError("lovely: expected an expression; see `help lovely`")
    if sum(map(bool, (request.view or request.depth, request.file, request.compares))) > 1:
        raise gdb.GdbError("lovely: -save and -compare take no other flag; see `help lovely`")
    return request


def two_expressions(text: str) -> tuple[str, str]:
    """Splits at the one comma outside brackets and quotes, or else at the one space."""
    outside = masked(text)
    gaps = list(re.finditer(r"\s*,\s*" if "," in outside else r"\s+", outside))
    if len(gaps) != 1 or gaps[0].start() == 0 or gaps[0].end() == len(text):
        raise gdb.GdbError(
            "lovely: -compare takes two expressions; put a comma between any with spaces"
        )
    return text[: gaps[0].start()], text[gaps[0].end() :]


def in_program_or(call: Callable[[], str], from_memory: Callable[[str], str]) -> str:
    """`from_memory` gets the reason why the program did not answer."""
    reason = calls.why_not_call()
    if not reason:
        try:
            return call()
        except gdb.error as error:
            reason = f"the call failed: {str(error).splitlines()[0]}"
    return from_memory(reason)


def show(contents: Contents, view: int, depth: int) -> str:
    """A view of one tensor, or a table."""

    def from_memory(reason: str) -> str:
        printer = target.printer()
        printer.limit, printer.advice = 1 << 63, reason
        rows = [(entry.name, printer.line(entry.impl)) for entry in contents.entries]
        rows += [(name, f"<not shown: cannot look into {kind}>") for name, kind in contents.unseen]
        rows = [(printable(name, printer.ascii), line) for name, line in rows] or [
            ("", "no tensors")
        ]
        width = max((len(name) + 2 for name, _ in rows if name), default=0)
        lines = [name.ljust(width) + line for name, line in rows]
        ignored = ", so only as a line" if view or depth else ""
        return "\n".join([*lines, f"(read from memory{ignored}: {reason})"])

    if contents.is_one_tensor():
        return in_program_or(
            lambda: calls.view_of(contents.entries[0].impl, view, depth), from_memory
        )
    if view or depth:
        raise gdb.GdbError(
            'lovely: that flag needs one tensor; pick it as in EXPR["name"] or EXPR[0]'
        )
    columns = gdb.parameter("width")
    width = max(columns, NARROWEST_TABLE) if columns else 0
    return in_program_or(lambda: calls.ask("table", contents, width), from_memory)


def save(contents: Contents, expression: str, file: str) -> str:
    """A lone tensor is named by its expression, or by the name that picked it."""
    path = Path(file).expanduser().absolute()
    contents = contents.as_a_whole()
    if contents.is_one_tensor():
        picked = re.search(r'\["([^"]*)"\]$', expression)
        contents.entries[0].name = picked[1] if picked else expression

    def from_memory(reason: str) -> str:
        try:
            lovely_files.save(target.reader(), contents, path)
        except (lovely_files.Refused, OSError) as error:
            return f"lovely: cannot save from memory, as {reason}: {error}"
        except Invalid:
            return "lovely: cannot save: the memory of a tensor is not mapped"
        return ""

    if failure := in_program_or(lambda: calls.ask("save", contents, str(path)), from_memory):
        raise gdb.GdbError(failure)
    return f"saved {printable(str(path), target.needs_ascii())}"


def compare(actual: Contents, expected: Contents) -> str:
    """By lovely::compare, under its default tolerance."""

    def refuse(reason: str) -> str:
        raise gdb.GdbError(
            f"lovely: -compare must call into the program, but {reason}; -save may work"
        )

    actual, expected = actual.as_a_whole(), expected.as_a_whole()
    command = (
        "compare tensors" if actual.is_one_tensor() and expected.is_one_tensor() else "compare"
    )
    return in_program_or(lambda: calls.ask(command, actual, expected), refuse)


class Command(gdb.Command):  # type: ignore[misc]
    """Summarize a tensor, or print a table of many, by calling lovely in the program.
    Usage: lovely [-depth N] [-plain | -verbose | -describe | -plot | -rgb | -chans] EXPR
           lovely -save FILE EXPR
           lovely -compare ACTUAL EXPECTED

    EXPR is a tensor, a module, or a vector, a map or an OrderedDict of those.
    EXPR["name"] and EXPR[0] pick an entry, or all that lies under a name.
    Reads CUDA, sparse and large tensors, which `print` does not.
      -depth N    also summarize slices, N levels down
      -plain      print the values, as Python does
      -verbose    print the line and the values
      -describe   print strides, memory and flags
      -plot       draw a large histogram
      -rgb        draw [..., C, H, W] as images
      -chans      draw [..., H, W] through a colour map
      -save       write safetensors, or NumPy's format if FILE ends in .npy
      -compare    say whether and how two values differ
    On a core dump or after a crash it reads dense CPU tensors from memory instead, at any size.
    Of the flags, only -save works there.

    `print` reads at most `show lovely-limit` elements.
    For conditional breakpoints: break LOCATION if $lovely_has_nan(EXPR)"""

    def __init__(self) -> None:
        super().__init__("lovely", gdb.COMMAND_DATA, gdb.COMPLETE_EXPRESSION)

    def invoke(self, arguments: str, _from_tty: bool) -> None:
        request = parse(arguments)
        if request.compares:
            text = compare(*map(checked_contents, two_expressions(request.expression)))
        elif request.file:
            text = save(checked_contents(request.expression), request.expression, request.file)
        else:
            text = show(checked_contents(request.expression), request.view, request.depth)
        gdb.write(text + "\n")


class HasNan(gdb.Function):  # type: ignore[misc]
    """$lovely_has_nan(TENSOR): 1 if a dense CPU tensor holds a NaN, else 0.
    Only reads memory, at any size. A tensor that it cannot read is an error, never a 0."""

    def __init__(self) -> None:
        super().__init__("lovely_has_nan")

    def invoke(self, value: gdb.Value) -> int:
        contents = checked_contents(value)
        if not contents.is_one_tensor():
            raise gdb.GdbError(
                f"$lovely_has_nan: the value must be a tensor, but has the type {value.type}"
            )
        tensor = target.reader().tensor(contents.entries[0].impl)
        if tensor is None or state_without_values(tensor) == "empty":
            return 0
        if reason := state_without_values(tensor) or obstacle(tensor):
            raise gdb.GdbError(f"$lovely_has_nan cannot read this tensor: {reason}")
        try:
            return int(has_nan(target.reader().target, tensor))
        except Invalid:
            raise gdb.GdbError("$lovely_has_nan cannot read this tensor's memory") from None
