"""Keep programs working that treat `CellGradients` as a named tuple of its first four fields."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

T = TypeVar("T", bound="FourTuple")


class FourTuple:
    _fields = ("dzx", "dzh", "dprevious", "dstate")

    def __iter__(self) -> Iterator[Any]:
        return iter(self._asdict().values())

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def _replace(self: T, **changes: Any) -> T:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed
