"""Follows the status of each kernel launch to a check, or to where it is lost."""

from __future__ import annotations

import re
from functools import cache, partial

from gpulint.analysis.native.context import Context, Launch, sites
from gpulint.analysis.native.events import Insertion, UncheckedLaunch
from gpulint.analysis.native.later_operations import later_operation
from gpulint.analysis.native.launch_sizes import Sizes, launch_sizes
from gpulint.analysis.native.values import Kind, Object, Point, Value, objects
from gpulint.source.native.codebase import Codebase
from gpulint.source.native.unit import Unit
from gpulint.source.text import Span

_DECLARES_CHECK = re.compile(r"#\s*include\s*<(?:ATen/cuda/CUDAContext|c10/cuda/CUDAException)\.h>")
_CHECK = re.compile(r"LastError\b|LAUNCH_CHECK\b")
_LAUNCH = re.compile(r"<<\s*<|\b(?:cuda|hip|cu)Launch\w*Kernel")
_USUAL = 1 / 3  # of a file's launches, or of a project's files with launches
_MOST_FILES = 30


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
                self._report(launch, sizes(launch.point, tuple(launch.calls)))

    def _report(self, launch: Launch, sizes: Sizes) -> None:
        context, point, dropped = self.context, launch.point, launch.dropped
        torch = context.symbols.uses_torch(point.function.unit)
        raises = later_operation(point) if torch else None
        if raises and (
            not dropped or (dropped.function is point.function and dropped.node.start > raises.end)
        ):
            # Sizes that are too large deserve a check of their own, or that operation gets the blame.
            if sizes.fit:
                return
            dropped = None
        matters = dropped or sizes.excess or self._is_usually_checked(point.function.unit)
        context.events.append(
            UncheckedLaunch(
                point.site(),
                sites(launch.calls),
                launch.kernel,
                dropped.site() if dropped else None,
                launch.synchronised,
                torch,
                None if dropped else self._fix(point),
                sizes.excess,
                harmless=not matters,
            )
        )

    def _is_usually_checked(self, unit: Unit) -> bool:
        return _checks_launches(unit) or self.context.symbols.holds(_project_checks)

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


def _checks_launches(unit: Unit) -> bool:
    code = unit.expanded.text
    return len(_CHECK.findall(code)) >= _USUAL * max(len(_LAUNCH.findall(code)), 1)


def _project_checks(codebase: Codebase) -> bool:
    launching = [path for path, text in codebase.texts.items() if _LAUNCH.search(text)]
    units = map(codebase.unit, launching[:: len(launching) // _MOST_FILES + 1])
    sample = [unit for unit in units if _LAUNCH.search(unit.expanded.text)]
    return sum(map(_checks_launches, sample)) >= _USUAL * max(len(sample), 1)
