"""GPU205: a reading of a host clock remembers how much GPU work was still queued."""

from __future__ import annotations

import sys
import time
from typing import Any

from .. import journal, sites, timeline
from ..hooks import Function
from ..journal import ALONE, SUPPORT, WITHDRAWN
from ..sites import Site

_MOSTLY = 0.9
_TRAINING = 10  # backward passes; an interval with more is an epoch's wall time, not a measurement


class _Moment:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.tick, self.kernels, self.passes = timeline.tick, timeline.kernels, timeline.backward_passes
        self.queued = timeline.queued()
        self.stops: list[Site] = []  # where the intervals that start here ended with work queued


def _reading(kind: type) -> type:
    class Reading(kind):  # type: ignore[misc]
        moment: _Moment

        def __sub__(self, other: Any) -> Any:
            if isinstance(other, Reading):
                _measured(other.moment, self.moment)
            return kind(self) - other

        def __reduce_ex__(self, protocol: Any) -> Any:
            return kind, (kind(self),)

    return Reading


def _measured(start: _Moment, stop: _Moment) -> None:
    launched = stop.tick - start.tick
    queued = max((last - max(done, start.tick) for done, last in stop.queued), default=0)
    if not stop.queued:
        # Timing the launches on purpose: the program goes on to wait, and reads the clock again.
        for site in start.stops:
            _explained.add((start.site, site))
            _observe(start.site, site, "", WITHDRAWN)
    if launched <= 0:
        return
    if queued <= 0:
        # An extension that is called directly launches its kernels unseen.
        detail = "the torch ops, Triton kernels and graphs that were timed had finished by then"
        journal.reached(stop.site, "settled", detail)
        if start.queued and journal.count("early", start.site, stop.site) == 1:
            _observe(start.site, stop.site, "the clock started while earlier GPU work was queued", SUPPORT)
        return
    repeated = stop.site in start.stops  # one start and many stops show progress
    if not repeated:
        start.stops.append(stop.site)
    whole = queued >= _MOSTLY * launched and stop.kernels > start.kernels
    alone = whole and not repeated and stop.passes - start.passes < _TRAINING
    if (
        journal.count("timed", start.site, stop.site, alone) == 1
        and (start.site, stop.site) not in _explained
    ):
        evidence = f"the clock stopped with {queued} of the {launched} launches that it timed not waited for"
        _observe(start.site, stop.site, evidence, ALONE if alone else SUPPORT)


_explained: set[tuple[Site, Site]] = set()


def _observe(start: Site, stop: Site, evidence: str, weight: str) -> None:
    marks = [(stop, "the clock stops"), (start, "the clock starts")]
    difference = sites.locate().site
    journal.observe(
        "GPU205", marks, evidence, weight, sites.stack(), difference=difference and difference.span()
    )


class _Clock:
    """Not a function, because a class may keep a clock as an attribute and must not bind it."""

    def __init__(self, read: Function, reading: type) -> None:
        self._read, self._reading = read, reading
        self.__name__ = self.__qualname__ = read.__name__

    def __call__(self) -> Any:
        value = self._read()
        caller = sys._getframe().f_back
        if not timeline.used or caller is None:
            return value
        if sites.is_own(caller) or caller.f_code.co_filename == "<timeit-src>":
            site = sites.locate().site
            if site:
                value = self._reading(value)
                value.moment = _Moment(site)
        return value

    def __reduce__(self) -> str:
        return self.__name__

    __module__ = "time"


def install() -> None:
    for suffix, reading in (("", _reading(float)), ("_ns", _reading(int))):
        for name in ("time", "perf_counter", "monotonic"):
            setattr(time, name + suffix, _Clock(getattr(time, name + suffix), reading))
