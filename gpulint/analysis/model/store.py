"""Mutable state that can be wound back, so that each arm of a branch starts from the same point.

Variables, attributes, the contents of containers and the trackers' facts are all cells of plain
dictionaries, written through one journal. A branch costs what it writes, not the size of the state.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

Cells = dict[Any, Any]
Changes = dict[tuple[int, Hashable], tuple[Cells, Any]]  # by the identity of the cells and the key


class Store:
    """A cell that holds `None` counts as absent."""

    def __init__(self) -> None:
        self._journal: list[tuple[Cells, Hashable, Any]] = []

    def write(self, cells: Cells, key: Hashable, value: Any) -> None:
        self._journal.append((cells, key, cells.get(key)))
        if value is None:
            cells.pop(key, None)
        else:
            cells[key] = value

    def mark(self) -> int:
        return len(self._journal)

    def changes(self, mark: int, ignoring: Cells | None = None) -> Changes:
        """What the cells written since `mark` hold now."""
        written = self._journal[mark:]
        return {
            (id(cells), key): (cells, cells.get(key)) for cells, key, _ in written if cells is not ignoring
        }

    def before(self, mark: int) -> Changes:
        """What the cells written since `mark` held at `mark`."""
        return {(id(cells), key): (cells, old) for cells, key, old in reversed(self._journal[mark:])}

    def rewind(self, mark: int) -> None:
        journal = self._journal
        while len(journal) > mark:
            cells, key, old = journal.pop()
            if old is None:
                cells.pop(key, None)
            else:
                cells[key] = old

    def forget(self, mark: int, cells: Cells) -> None:
        """Keeps the writes to `cells` since `mark` for good: they belong to a call that has ended."""
        self._journal[mark:] = [entry for entry in self._journal[mark:] if entry[0] is not cells]

    @contextmanager
    def permanently(self) -> Iterator[None]:
        """Writes in the block outlive any rewinding."""
        mark = self.mark()
        try:
            yield
        finally:
            del self._journal[mark:]

    def merge(self, paths: Sequence[Changes], join: Callable[[Any, Any], Any]) -> None:
        """Writes the join of what the paths changed. The store must be back where they parted."""
        written: Changes = {}
        for path in paths:
            written.update(path)
        for slot, (cells, _) in written.items():
            untouched = cells.get(slot[1])
            value, *others = [path[slot][1] if slot in path else untouched for path in paths]
            for other in others:
                if other is not value:
                    value = join(value, other)
            self.write(cells, slot[1], value)
