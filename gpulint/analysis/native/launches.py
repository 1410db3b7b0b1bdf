"""Follows the status of each kernel launch to a check, or to where it is lost."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial

from gpulint.analysis.native.context import Context, Launch, sites
from gpulint.analysis.native.events import Insertion, UncheckedLaunch
from gpulint.analysis.native.later_operations import later_operation
from gpulint.analysis.native.launch_sizes import Sizes, launch_sizes
from gpulint.analysis.native.values import Kind, Object, Point, Value, objects
from gpulint.source.text import Span

_DECLARES_CHECK = re.compile(r"#\s*include\s*<(?:ATen/cuda/CUDAContext|c10/cuda/CUDAException)\.h>")
_CHECKS_LAUNCHES = re.compile(r"LastError|LAUNCH_CHECK|__launch_bounds__")


class Launches:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.all: list[Launch] = []
        self.fetches = 0
        self.statuses: dict[Object, tuple[Launch, ...]] = {}

    def add(self, point: Point, kernel: str, *, remembered: bool = True) -> Object:
        """Gives the status of the launching call, which the runtime remembers and the driver does not."""
        launch = Launch(point, kernel, self.context.calls())
        self.all.append(launch)
        if remembered:
            self.context.state.launches += (launch,)
        return self._status((launch,))

    def last_error(self, point: Point | None, *, clears: bool) -> Object:
        state = self.context.state
        pending = state.launches
        self.fetches += 1
        for launch in pending:
            launch.dropped = point if clears else launch.dropped or point
        if clears:
            state.launches = ()
        return self._status(pending)

    def _status(self, launches: tuple[Launch, ...]) -> Object:
        status = Object(Kind.STATUS)
        self.statuses[status] = launches
        return status

    def examine(self, value: Value) -> None:
        """The value is tested, printed, kept or handed to code that is not followed."""
        for obj in objects(value) if self.statuses else ():
            for launch in self.statuses.get(obj, ()):
                launch.checked = True

    def check(self) -> None:
        self.examine(self.last_error(None, clears=True))

    def host_waits(self) -> None:
        for launch in self.context.state.launches:
            launch.synchronised = True

    def finish(self) -> None:
        context = self.context
        # One launch may be run through many times, in a loop or a dispatch macro.
        checked = {launch.point for launch in self.all if launch.checked}
        sizes = cache(partial(launch_sizes, context.symbols))
        for launch in self.all:
            if launch.point not in checked:
                self._report(launch, sizes)

    def _report(self, launch: Launch, sizes: Callable[[Point], Sizes]) -> None:
        context, point, dropped = self.context, launch.point, launch.dropped
        torch = context.symbols.uses_torch(point.function.unit)
        raises = later_operation(point) if torch else None
        if raises and (
            not dropped or (dropped.function is point.function and dropped.node.start > raises.end)
        ):
            # Sizes that are too large deserve a check of their own, or that operation gets the blame.
            if sizes(point).fit:
                return
            dropped = None
        # A build for another GPU can still fail, but then always, and PyTorch's next kernel raises it.
        harmless = (
            torch
            and not (dropped or launch.synchronised or self._file_checks_launches(point))
            and all(sizes(point))
        )
        context.events.append(
            UncheckedLaunch(
                point.site(),
                sites(launch.calls),
                launch.kernel,
                dropped.site() if dropped else None,
                launch.synchronised,
                torch,
                None if dropped else self._fix(point),
                harmless=harmless,
            )
        )

    def _file_checks_launches(self, point: Point) -> bool:
        """Whether its file means to check launches, or sets limits of its own for them."""
        return any(map(_CHECKS_LAUNCHES.search, (point.function.text, point.function.unit.source)))

    def _fix(self, point: Point) -> Insertion | None:
        unit = point.function.unit
        text = self.context.symbols.codebase.texts.get(unit.path, "")
        if not _DECLARES_CHECK.search(text):
            return None
        for block in point.function.body.walk():
            for statement in block.children if block.kind in ("block", "case") else ():
                if statement.kind == "discard" and point.node in statement.children:
                    written, use = unit.expanded.locate(statement.start, statement.end)
                    indent = text[text.rfind("\n", 0, use.start) + 1 : use.start]
                    if written == use and not indent.strip() and text[use.end - 1 : use.end + 1] == ";\n":
                        return Insertion(
                            Span(use.path, use.end, use.end), f"\n{indent}C10_CUDA_KERNEL_LAUNCH_CHECK();"
                        )
        return None
