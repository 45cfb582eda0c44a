"""The program, and its values, as gdb sees them."""

from __future__ import annotations

import functools
import re

import gdb
from lovely_containers import Containers, kind_named
from lovely_line import DEFAULT_LIMIT, Printer
from lovely_memory import LAYOUT_SYMBOL, NO_LAYOUT, Invalid, Reader


class Limit(gdb.Parameter):  # type: ignore[misc]
    """The most elements that printing a tensor reads. Above it, only metadata shows."""

    set_doc = "Set the most elements that printing a tensor reads."
    show_doc = "Show the most elements that printing a tensor reads."

    def __init__(self) -> None:
        super().__init__("lovely-limit", gdb.COMMAND_DATA, gdb.PARAM_ZUINTEGER_UNLIMITED)
        self.value = DEFAULT_LIMIT


def output_of(command: str) -> str:
    """Under MI, gdb 18 would also capture the text that a printer's caller has yet to flush."""
    gdb.flush()
    return gdb.execute(command, to_string=True) or ""


class GdbTarget:
    """Implements lovely_memory.Target."""

    def read(self, address: int, size: int) -> bytes:
        try:
            return bytes(gdb.selected_inferior().read_memory(address, size))
        except (gdb.error, OverflowError, ValueError) as error:
            raise Invalid from error

    def demangled(self, name: str) -> str:
        # Under the C locale a command must be ASCII, so other text gets a stand-in of its length.
        runs = dict.fromkeys(re.findall(r"[^\0-\x7f]+", name))
        stand_ins = {
            run: f"${chr(65 + i % 26)}".ljust(len(run.encode()), "$") for i, run in enumerate(runs)
        }
        mangled = re.sub(r"[^\0-\x7f]+", lambda run: stand_ins[run[0]], name)
        try:
            text = output_of(f"with demangle-style auto -- demangle -l c++ _ZTS{mangled}")
        except gdb.error:
            return ""
        # Under MI, a current gdb answers in that protocol's records.
        found = re.search(r'typeinfo name for ([^\n\\"]*)', text)
        plain = found[1] if found else ""
        for run, stand_in in stand_ins.items():
            plain = plain.replace(stand_in, run)
        return plain


@functools.lru_cache(maxsize=1)
def find_reader(_inferior: int) -> Reader | None:
    """Cached until the libraries change: looking for a missing symbol is slow."""
    try:
        return Reader(GdbTarget(), int(gdb.parse_and_eval(f"(unsigned long)&{LAYOUT_SYMBOL}")))
    except (gdb.error, Invalid):
        return None


def reader() -> Reader:
    """Raises gdb.GdbError if the program has no usable table of offsets."""
    found = find_reader(gdb.selected_inferior().num)
    if found is None or found.obstacle:
        reason = found.obstacle if found else NO_LAYOUT
        raise gdb.GdbError(f"lovely cannot read this program: {reason}")
    return found


def needs_ascii() -> bool:
    """A printer's text passes through both of gdb's character sets."""
    shown = (output_of(f"show {side}-charset") for side in ("host", "target"))
    return not all("UTF-8" in text.upper() for text in shown)


def is_live() -> bool:
    """False on a core."""
    connection = getattr(gdb.selected_inferior(), "connection", None)
    return connection is not None and connection.type != "core"


def printer() -> Printer:
    """Under the present settings."""
    limit = gdb.parameter("lovely-limit")
    advice = "use `lovely EXPR`" if is_live() else "`lovely EXPR` reads any dense CPU tensor"
    unlimited = limit is None or limit < 0
    return Printer(reader(), 1 << 63 if unlimited else limit, needs_ascii(), advice)


def kind_of(value_type: gdb.Type) -> tuple[str, bool]:
    """A key of lovely_containers.KINDS or "", and whether the type points or refers to that."""
    bare = value_type.strip_typedefs()
    indirect = bare.code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)
    if indirect:
        bare = bare.target().strip_typedefs()
    return kind_named(bare.unqualified().tag or ""), indirect


def referent(value: gdb.Value) -> gdb.Value:
    """Follows a pointer or a reference."""
    return value.referenced_value() if kind_of(value.type)[1] else value


def impl_of(value: gdb.Value) -> int | None:
    """The TensorImpl of a tensor, an optional one or an IValue; None if it has none."""
    kind, value = kind_of(value.type)[0], referent(value)
    if kind == "tensor" and value.address is None:  # It is in a register.
        return int(value["impl_"]["target_"])
    if value.address is None:
        raise gdb.error("optimized out")
    type_name = str(value.type.strip_typedefs().unqualified().tag)
    handle = Containers(reader()).lone_handle(kind, int(value.address), type_name)
    return None if handle is None else reader().number(handle)
