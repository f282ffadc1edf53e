"""Nested values as flat leaves, and back. It needs no TFF, so that exported runs can use it."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Leaf:
    read: Callable[[Any], Any] = lambda value: value
    width = 1

    def split(self, value: Any) -> list[Any]:
        return [self.read(value)]

    def join(self, leaves: Iterator[Any], clients: int) -> Any:
        return next(leaves)


@dataclasses.dataclass(frozen=True)
class PerClient:
    """A list with a member for each client; each of its leaves is such a list too."""

    member: "Structure"

    @property
    def width(self) -> int:
        return self.member.width

    def split(self, value: Any) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise TypeError(
                f"Expected a list with one entry for each client, but got {outline(value)}."
            )
        rows = [self.member.split(client) for client in value]
        return [[row[index] for row in rows] for index in range(self.width)]

    def join(self, leaves: Iterator[Any], clients: int) -> list[Any]:
        columns = [next(leaves) for _ in range(self.width)]
        columns = [c if isinstance(c, list) else [c] * clients for c in columns]
        return [
            self.member.join((c[client] for c in columns), clients) for client in range(clients)
        ]


@dataclasses.dataclass(frozen=True)
class Struct:
    """Attributes: `plain` turns a value that is no sequence or mapping into one, if it can."""

    names: Sequence[Any]
    members: Sequence["Structure"]
    container: Any
    plain: Callable[[Any], Any] = lambda value: value

    @property
    def width(self) -> int:
        return sum(member.width for member in self.members)

    def parts(self, value: Any) -> Sequence[Any]:
        parts = value if type(value) in (tuple, list) else self._parts(self.plain(value))
        if parts is None or len(parts) != len(self.members):
            expected = ", ".join(name or "_" for name in self.names)
            raise TypeError(f"Expected a structure of ({expected}), but got {outline(value)}.")
        return parts

    def split(self, value: Any) -> list[Any]:
        return [
            leaf
            for member, part in zip(self.members, self.parts(value), strict=True)
            for leaf in member.split(part)
        ]

    def _parts(self, value: Any) -> Any:
        value = value._asdict() if hasattr(value, "_asdict") else value
        if not isinstance(value, Mapping):
            return value if isinstance(value, list | tuple) else None
        if None in self.names:
            return list(value.values())
        return [value[name] for name in self.names] if value.keys() == set(self.names) else None

    def join(self, leaves: Iterator[Any], clients: int) -> Any:
        parts = [member.join(leaves, clients) for member in self.members]
        if self.container in (tuple, list):
            return self.container(parts)
        if self.container in (dict, collections.OrderedDict):
            return self.container(zip(self.names, parts, strict=True))
        return self.container(*parts)


Structure = Leaf | PerClient | Struct


def outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a mapping with keys {list(value)}"
    size = f" of length {len(value)}" if isinstance(value, list | tuple) else ""
    return f"a {type(value).__name__}{size}"


def client_lists(structure: Structure, value: Any) -> list[Any]:
    """The lists in `value` that have a member for each client, even if that holds no leaf."""
    if not isinstance(structure, Struct):
        return [value] if isinstance(structure, PerClient) else []
    pairs = zip(structure.members, structure.parts(value), strict=True)
    return [found for member, part in pairs for found in client_lists(member, part)]


def cohort_size(columns: Sequence[Sequence[Any]]) -> int:
    sizes = set(map(len, columns))
    if len(sizes) > 1:
        raise ValueError(f"Arguments disagree on the number of clients: {sorted(sizes)}.")
    return sizes.pop() if sizes else 0


def to_json(structure: Structure) -> Any:
    if isinstance(structure, Leaf):
        return None
    if isinstance(structure, PerClient):
        return {"per_client": to_json(structure.member)}
    kind = (
        "dict" if structure.container is collections.OrderedDict else structure.container.__name__
    )
    return {
        "kind": kind,
        "names": structure.names,
        "members": list(map(to_json, structure.members)),
    }


def from_json(stored: Any, read: Callable[[Any], Any]) -> Structure:
    if stored is None:
        return Leaf(read)
    if "per_client" in stored:
        return PerClient(from_json(stored["per_client"], read))
    container: Any = {"dict": dict, "list": list, "tuple": tuple}.get(stored["kind"])
    container = container or collections.namedtuple("Record", stored["names"])  # type: ignore[misc]
    return Struct(
        stored["names"], [from_json(member, read) for member in stored["members"]], container
    )
