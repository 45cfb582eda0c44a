"""Reads the containers that hold tensors out of a stopped program, by their addresses.

Strings, and so everything with names, have the layout of libstdc++.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from lovely_memory import Invalid, Reader

TENSOR = r"at::Tensor(?:Base)?"
STRING = (
    r"std::(?:__cxx11::)?(?:string|basic_string<char"
    r"(?:, ?std::char_traits<char>, ?std::allocator<(?:char)?> ?)?>)"
)
# The types that print, by patterns of their names. lldb may leave out an allocator's argument.
KINDS = {
    "tensor": TENSOR,
    "optional": rf"(?:std|c10)::(?:__1::)?optional<{TENSOR} ?>",
    "ivalue": "c10::IValue",
    "vector": rf"std::(?:__1::)?vector<{TENSOR}(?:,.*| ?)>",
    "array": rf"c10::ArrayRef<{TENSOR} ?>",
    "dict": rf"torch::OrderedDict<{STRING}, ?{TENSOR} ?>",
    "map": rf"std::map<{STRING}, ?{TENSOR}(?:,.*| ?)>",
    "unordered_map": rf"std::unordered_map<{STRING}, ?{TENSOR}(?:,.*| ?)>",
}
PATTERN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in KINDS.items()))
LISTS = {"vector": "std::vector", "array": "ArrayRef"}
MAPS = {"dict": "OrderedDict", "map": "std::map", "unordered_map": "std::unordered_map"}
# The values of NamedTensor::Role in C++.
PLAIN, PARAMETER, BUFFER = 0, 1, 2
MOST_ELEMENTS = 1 << 24


@dataclass
class Entry:
    """A tensor under a dotted path. A name that is not UTF-8 keeps its bytes as surrogates."""

    name: str
    impl: int
    role: int = PLAIN


@dataclass
class Contents:
    """The tensors of a value, and the name and type of each part that could hide more."""

    entries: list[Entry] = field(default_factory=list)
    unseen: list[tuple[str, str]] = field(default_factory=list)
    # The numbers and strings, which the script does not read.
    plain: list[tuple[str, str]] = field(default_factory=list)
    # The path of each module, before those of its children, and whether it is in training mode.
    modes: list[tuple[str, bool]] = field(default_factory=list)

    def as_a_whole(self) -> Contents:
        """For a verdict or a file, neither of which may pass over a number."""
        return Contents(self.entries, self.unseen + self.plain)

    def is_one_tensor(self) -> bool:
        """As opposed to a container, even of one."""
        return [entry.name for entry in self.entries] == [""] and not self.unseen

    def under(self, path: str) -> Contents:
        """The entry of that name, or else all that lies under it, named from there on."""
        for entry in self.entries:
            if entry.name == path:
                return Contents([Entry("", entry.impl, entry.role)])
        start = len(path) + 1
        return Contents(
            [
                Entry(e.name[start:], e.impl, e.role)
                for e in self.entries
                if e.name[:start] == path + "."
            ],
            [
                (name[start:], kind)
                for name, kind in self.unseen
                if (name + ".")[:start] == path + "."
            ],
            modes=[
                (name[start:], is_training)
                for name, is_training in self.modes
                if (name + ".")[:start] == path + "."
            ],
        )


def kind_named(type_name: str) -> str:
    """A key of KINDS, or ""."""
    found = PATTERN.fullmatch(type_name)
    return (found.lastgroup or "") if found else ""


def child_path(path: str, key: str) -> str:
    """As in C++."""
    return f"{path}.{key}" if path else key


def printable(name: str, ascii_only: bool) -> str:
    """Escapes the bytes of each character that a terminal would act on, or cannot show."""
    return "".join(
        c
        if c.isprintable() and (c.isascii() or not ascii_only)
        else "".join(f"\\x{byte:02x}" for byte in c.encode(errors="surrogateescape"))
        for c in name
    )


class Containers:
    """Each function raises Invalid on memory that does not hold such a container."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._number = reader.number
        self.string_size = reader.at.get("string_size", 0)

    def lone_handle(self, kind: str, address: int, type_name: str) -> int | None:
        """The address of the Tensor in a tensor, an optional one or an IValue, if there is one."""
        at = self._reader.at
        if kind == "ivalue":
            return (
                address
                if self._number(address + at["ivalue_tag"], "I") == at["tensor_tag"]
                else None
            )
        if kind == "tensor":
            return address
        # The old c10::optional has its flag before the value.
        flag, handle = (
            (address, address + 8) if type_name.startswith("c10::") else (address + 8, address)
        )
        engaged = self._number(flag, "B")
        if engaged > 1:
            raise Invalid
        return handle if engaged else None

    def elements(self, address: int, is_vector: bool, size: int = 8) -> range:
        """The addresses of the elements of a std::vector or an ArrayRef."""
        begin, second = self._number(address), self._number(address + 8)
        end = second if is_vector else begin + size * second
        if not begin <= end <= begin + size * MOST_ELEMENTS or (end - begin) % size:
            raise Invalid
        if end > begin:
            self._number(end - 1, "B")
        return range(begin, end, size)

    def string(self, address: int) -> str:
        """In the old ABI a string is one pointer, and its length lies before its text."""
        text = self._number(address)
        length = self._number(text - 24 if self.string_size == 8 else address + 8)
        if self.string_size not in (8, 32) or length > MOST_ELEMENTS:
            raise Invalid
        return (
            self._reader.target.read(text, length).decode(errors="surrogateescape")
            if length
            else ""
        )

    def pairs(self, kind: str, address: int, pair_size: int) -> list[int]:
        """The addresses of the pairs of one of MAPS. They must be as many as it has counted."""
        if self.string_size not in (8, 32):
            raise Invalid
        count = self._number(address + (40 if kind == "map" else 24))
        if count > MOST_ELEMENTS:
            raise Invalid
        if kind == "dict":
            found = iter(self.elements(address + self._reader.at["dict_items"], True, pair_size))
        else:
            found = self._tree(address) if kind == "map" else self._chain(address)
        pairs = [pair for _, pair in zip(range(count + 1), found)]
        if len(pairs) != count:
            raise Invalid
        return pairs

    def named(self, kind: str, address: int, value_size: int = 8) -> list[tuple[str, int]]:
        """The keys of one of MAPS whose keys are strings, with the addresses of their values."""
        pairs = self.pairs(kind, address, self.string_size + value_size)
        return [(self.string(pair), pair + self.string_size) for pair in pairs]

    def add_module(self, contents: Contents, module: int, path: str) -> None:
        """Adds the defined parameters and then the buffers of a Module, in LibTorch's order."""
        entries = self._in_module(module, path, (), contents.modes)
        defined = [entry for entry in entries if self._reader.tensor(entry.impl) is not None]
        contents.entries += sorted(defined, key=lambda entry: entry.role)

    def _in_module(
        self, module: int, path: str, ancestors: tuple[int, ...], modes: list[tuple[str, bool]]
    ) -> Iterator[Entry]:
        if module in ancestors or not self.string_size:
            raise Invalid
        at = self._reader.at
        size = at["dict_label"] + self.string_size
        dicts = [module + at["module_dicts"] + size * index for index in range(3)]
        # Each says what its keys are, which proves that the layout is the one assumed.
        if [self.string(each + at["dict_label"]) for each in dicts] != [
            "Parameter",
            "Buffer",
            "Submodule",
        ]:
            raise Invalid
        # The flag follows the children and the module's name, which is an optional string.
        is_training = self._number(dicts[2] + size + self.string_size + 8, "B")
        if is_training > 1:
            raise Invalid
        modes.append((path, bool(is_training)))
        for role, address in ((PARAMETER, dicts[0]), (BUFFER, dicts[1])):
            for name, handle in self.named("dict", address):
                yield Entry(child_path(path, name), self._number(handle), role)
        for name, pointer in self.named("dict", dicts[2], 16):
            yield from self._in_module(
                self._number(pointer), child_path(path, name), (*ancestors, module), modes
            )

    def _tree(self, address: int) -> Iterator[int]:
        """A node has a colour, its parent, its left and right children, and then the pair."""
        above: list[int] = []
        node = self._number(address + 16)
        while node or above:
            if len(above) > 64:
                raise Invalid
            if node:
                above.append(node)
                node = self._number(node + 16)
            else:
                yield above[-1] + 32
                node = self._number(above.pop() + 24)

    def _chain(self, address: int) -> Iterator[int]:
        """A hash table links all its nodes in one list."""
        node = address + 16
        while node := self._number(node):
            yield node + 8
