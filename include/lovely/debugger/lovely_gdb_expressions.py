"""Evaluates the expression of a command, with lovely's own subscripts.

The program may lack operator[], that of a vector checks no bounds, and that of a map would insert.
"""

from __future__ import annotations

import re

import gdb
import lovely_gdb_target as target
from lovely_containers import STRING, Containers, Contents
from lovely_gdb_walk import INTEGERS, LONE, POINTERS, Walker, bare, container_kind, contents_of
from lovely_line import INVALID, OPTIMIZED_OUT
from lovely_memory import Invalid

QUOTED = r'"(?:[^"\\]|\\.)*"'


def masked(text: str) -> str:
    """With underscores in place of all that lies in quotes or brackets, and those too."""
    text = re.sub(QUOTED, lambda found: "_" * len(found[0]), text)
    while inner := re.search(r"[(\[][^()\[\]]*[)\]]", text):
        text = text[: inner.start()] + "_" * len(inner[0]) + text[inner.end() :]
    return text


def last_subscript(expression: str) -> tuple[str, str] | None:
    """Splits `a.b[i]` into `a.b` and `i`. None unless the subscript applies to all before it."""
    body = masked(expression[:-1])
    if expression.endswith("]") and (found := re.match(r"((?:[\w$.:]|->)+)\s*\[", body)):
        return expression[: found.end(1)], expression[found.end() : -1].strip()
    return None


def dereferenced(value: gdb.Value) -> gdb.Value:
    """What a reference refers to; a pointer stays as it is."""
    is_reference = bare(value.type).code in POINTERS[1:]
    return value.referenced_value() if is_reference else value


def key_of(subscript: str) -> str | int:
    """Raises gdb.GdbError for a key that is neither text nor an integer."""
    if re.fullmatch(QUOTED, subscript):
        return subscript[1:-1].replace('\\"', '"')
    value = dereferenced(gdb.parse_and_eval(subscript))
    key_type = bare(value.type)
    if key_type.code in INTEGERS:
        return int(value)
    if re.fullmatch(STRING, key_type.tag or "") and value.address is not None:
        return Containers(target.reader()).string(int(value.address))
    if key_type.code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ARRAY):
        return str(value.string())
    raise gdb.GdbError(f"lovely: a key must be text or an integer, but has the type {value.type}")


def pick(contents: Contents, key: str | int | None, subscript: str) -> Contents:
    """All that lies under the key. The error quotes the subscript, as the user wrote it."""
    picked = Contents() if key is None else contents.under(str(key))
    if not picked.entries and not picked.unseen:
        raise gdb.GdbError(f"lovely: the value has no element {subscript} that holds a tensor")
    return picked


def evaluate(expression: str) -> Contents | gdb.Value:
    """Leaves to gdb the subscripts of tensors, arrays and unknown classes."""
    if (split := last_subscript(expression.strip())) is None:
        return gdb.parse_and_eval(expression)
    outer, subscript = evaluate(split[0]), split[1]
    if isinstance(outer, Contents):
        return pick(outer, key_of(subscript), subscript)
    outer = dereferenced(outer)
    is_name = subscript.startswith('"')
    is_raw = bare(outer.type).code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ARRAY)
    if not is_name and (is_raw or target.kind_of(outer.type)[0] in LONE):
        return gdb.parse_and_eval(expression)
    kind = container_kind(bare(outer.type))
    try:
        contents = contents_of(outer)
    except gdb.GdbError:
        if kind or is_name:
            raise
        return gdb.parse_and_eval(expression)
    key = key_of(subscript)
    # As in C++, an OrderedDict takes a number as a position.
    if kind == "dict" and isinstance(key, int):
        keys = Walker().keys(outer)
        return pick(contents, keys[key] if 0 <= key < len(keys) else None, subscript)
    return pick(contents, key, subscript)


def checked_contents(source: str | gdb.Value) -> Contents:
    """Of an expression or a value. An entry that is no valid tensor is an error for the user."""
    try:
        found = evaluate(source) if isinstance(source, str) else source
        contents = found if isinstance(found, Contents) else contents_of(found)
        for entry in contents.entries:
            target.reader().tensor(entry.impl)
    except Invalid:
        raise gdb.GdbError(INVALID) from None
    except gdb.error as error:
        raise gdb.GdbError(OPTIMIZED_OUT if "optimized out" in str(error) else str(error)) from None
    return contents
