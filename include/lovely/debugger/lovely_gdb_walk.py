"""Finds the tensors of a value in gdb. It only reads memory."""

from __future__ import annotations

import re

import gdb
import lovely_gdb_target as target
from lovely_containers import (
    LISTS,
    MAPS,
    STRING,
    Containers,
    Contents,
    Entry,
    child_path,
    kind_named,
)
from lovely_line import OPTIMIZED_OUT
from lovely_memory import Invalid

LONE = ("tensor", "optional", "ivalue")
MODULE = "torch::nn::Module"
POINTERS = (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)
INTEGERS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_ENUM, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_CHAR)
TEMPLATES = {
    "std::vector": "vector",
    "c10::ArrayRef": "array",
    "torch::OrderedDict": "dict",
    "std::map": "map",
    "std::unordered_map": "unordered_map",
    "std::pair": "pair",
    "std::shared_ptr": "shared",
    "std::unique_ptr": "unique",
}
DEEPEST = 64


def bare(value_type: gdb.Type) -> gdb.Type:
    """Without typedefs and qualifiers."""
    return value_type.strip_typedefs().unqualified()


def value_at(address: int, value_type: gdb.Type) -> gdb.Value:
    """It is read only when it is used."""
    return gdb.Value(address).cast(value_type.pointer()).dereference()


def container_kind(value_type: gdb.Type) -> str:
    """A value of TEMPLATES, or "". A class inside one of those, such as its Item, is not it."""
    tag = (value_type.tag or "").replace("__1::", "")
    return TEMPLATES.get(tag.split("<")[0], "") if tag.endswith(">") else ""


def ancestry(value_type: gdb.Type) -> list[gdb.Type]:
    """A class and all its bases, as far as the debug information has them."""
    bases = [bare(field.type) for field in value_type.fields() if field.is_base_class]
    return [value_type, *(ancestor for base in bases for ancestor in ancestry(base))]


class Walker:
    """Goes by gdb's types as far as a module, and from there by the program's type information."""

    def __init__(self) -> None:
        self.contents = Contents()
        self._reader = target.reader()
        self._containers = Containers(self._reader)

    def walk(self, value_type: gdb.Type, address: int, path: str, depth: int = 0) -> None:
        """Adds what the value of this type at this address holds."""
        value_type = bare(value_type)
        name = value_type.tag or ""
        if (kind := kind_named(name)) in LONE:
            if (handle := self._containers.lone_handle(kind, address, name)) is not None:
                self.contents.entries.append(Entry(path, self._reader.number(handle)))
            elif kind == "ivalue":
                self.contents.unseen.append((path, name))
        elif depth < DEEPEST and (parts := self._parts(value_type, address)) is not None:
            for key, part_type, part in parts:
                self.walk(
                    part_type, part, path if key is None else child_path(path, key), depth + 1
                )
        elif (module := self._module(value_type, address)) is not None:
            self._containers.add_module(self.contents, module, path)
        elif not path or not self._is_plain(value_type):
            self.contents.unseen.append((path, str(value_type)))
        else:
            self.contents.plain.append((path, str(value_type)))

    def _is_plain(self, value_type: gdb.Type) -> bool:
        if (kind := container_kind(value_type)) in LISTS or kind in MAPS:
            return self._is_plain(bare(value_type.template_argument(int(kind in MAPS))))
        is_number = value_type.code in (*INTEGERS, gdb.TYPE_CODE_FLT)
        return is_number or bool(re.fullmatch(STRING, value_type.tag or ""))

    def _size(self, value_type: gdb.Type) -> int:
        """The debug information may only declare these two."""
        name = bare(value_type).tag or ""
        if re.fullmatch(STRING, name):
            return self._containers.string_size
        return 8 if kind_named(name) == "tensor" else int(value_type.sizeof)

    def _parts(
        self, value_type: gdb.Type, address: int
    ) -> list[tuple[str | None, gdb.Type, int]] | None:
        """The key, type and address of each part of a container or a pointer; else None."""
        kind = container_kind(value_type)
        if re.fullmatch(r"torch::OrderedDict<.*>::Item", value_type.tag or ""):
            return [(None, *self._halves(bare(value_type["pair_"].type), address)[1])]
        # A deleter with a state lies before the pointer.
        if kind == "unique" and value_type.sizeof != 8:
            return None
        if value_type.code in POINTERS or kind in ("shared", "unique"):
            pointee = value_type.template_argument(0) if kind else value_type.target()
            pointer = self._reader.number(address)
            return [(None, pointee, pointer)] if pointer else []
        if kind == "pair":
            return [(str(i), *half) for i, half in enumerate(self._halves(value_type, address))]
        if (kind not in LISTS and kind not in MAPS) or self._is_plain(value_type):
            return None
        element = value_type.template_argument(int(kind in MAPS))
        if kind in LISTS:
            addresses = self._containers.elements(address, kind == "vector", self._size(element))
            return [self._item(bare(element), each, i) for i, each in enumerate(addresses)]
        key = bare(value_type.template_argument(0))
        # Whatever holds a tensor is aligned as a pointer is.
        offset = -(-self._size(key) // 8) * 8
        pairs = self._containers.pairs(kind, address, offset + self._size(element))
        return [
            (self._key(key, pair, index), element, pair + offset)
            for index, pair in enumerate(pairs)
        ]

    def _item(self, item_type: gdb.Type, address: int, index: int) -> tuple[str, gdb.Type, int]:
        """In a sequence, a pair that starts with a string is an entry of that name."""
        if container_kind(item_type) == "pair":
            (key_type, key), value = self._halves(item_type, address)
            if re.fullmatch(STRING, bare(key_type).tag or ""):
                return (self._containers.string(key), *value)
        return str(index), item_type, address

    def _halves(self, pair_type: gdb.Type, address: int) -> list[tuple[gdb.Type, int]]:
        fields = (pair_type["first"], pair_type["second"])
        return [(field.type, address + field.bitpos // 8) for field in fields]

    def keys(self, value: gdb.Value) -> list[str | None]:
        """Those of a container, in its order."""
        parts = self._parts(bare(value.type), int(value.address))
        return [key for key, _, _ in parts or []]

    def _key(self, key_type: gdb.Type, address: int, index: int) -> str:
        if key_type.code in INTEGERS:
            return str(int(value_at(address, key_type)))
        is_text = re.fullmatch(STRING, key_type.tag or "")
        return self._containers.string(address) if is_text else f"#{index}"

    def _module(self, value_type: gdb.Type, address: int) -> int | None:
        """The address of the Module that a value is or holds."""
        if value_type.code != gdb.TYPE_CODE_STRUCT:
            return None
        classes = ancestry(value_type)
        if any((each.tag or "").startswith("torch::nn::ModuleHolder<") for each in classes):
            if (address := self._reader.number(address)) == 0:
                raise gdb.GdbError("lovely: the holder of a module is empty")
        elif not any(
            re.match(r"torch::nn::(Module$|Cloneable<)", each.tag or "") for each in classes
        ):
            # Of a class whose virtual functions are in another file, there is only a declaration.
            if all(each.sizeof > 0 for each in classes):
                return None
            try:
                return self._reader.base_in(address, MODULE)
            except Invalid:
                return None
        if (module := self._reader.base_in(address, MODULE)) is None:
            raise Invalid
        return module


def contents_of(value: gdb.Value) -> Contents:
    """Raises gdb.GdbError for a value that can hold no tensor. It does not check the entries."""
    if target.kind_of(value.type)[0] in LONE:
        if (impl := target.impl_of(value)) is None:
            raise gdb.GdbError("lovely: the value holds no tensor")
        return Contents([Entry("", impl)])
    referent = value.referenced_value() if bare(value.type).code in POINTERS else value
    walker = Walker()
    if bare(referent.type).code == gdb.TYPE_CODE_STRUCT:
        if referent.address is None:
            raise gdb.GdbError(OPTIMIZED_OUT)
        walker.walk(referent.type, int(referent.address), "")
        if [name for name, _ in walker.contents.unseen] != [""]:
            return walker.contents
    raise gdb.GdbError(
        f"lovely: the value must be a tensor, but has the type {value.type}; "
        "it may also be a module, or a vector, a map or an OrderedDict of those"
    )
