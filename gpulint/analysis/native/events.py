"""What the analysis of native code tells the rules."""

from __future__ import annotations

from dataclasses import field
from typing import NamedTuple

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.kernel_events import NarrowOffset, UnguardedAccess
from gpulint.source.text import Span


class Site(NamedTuple):
    written: Span  # inside a macro's definition, if that is where the code comes from
    use: Span  # in the function: the same, or the invocation of that macro
    function: Span  # the name of the function
    function_name: str


class Insertion(NamedTuple):
    """Text that would fix the fault if it took the place of `span`."""

    span: Span
    text: str


class Export(NamedTuple):
    """A name under which Python can call a function."""

    name: str
    namespace: str  # of `torch.ops`
    path: str  # of the file that binds it
    siblings: tuple[str, ...]  # all the names that the file binds


@frozen
class NativeEvent:
    at: Site  # the place to change
    callers: tuple[Site, ...]  # the calls that lead to the work, from the entry point down
    exports: tuple[Export, ...] = field(default=(), kw_only=True)  # of the entry point
    harmless: bool = field(default=False, kw_only=True)  # as far as the project itself uses the code


@frozen
class OffStreamWork(NativeEvent):
    """GPU work on another stream than the caller's, and not ordered with it by hand."""

    work: Site
    what: str
    form: str  # launch, async, blocking, thrust or handle: how a stream would be passed
    stream: str  # default, private or cached
    origin: Site | None  # where that stream came from
    torch: bool
    callers_stream: str  # a variable in scope that holds the caller's stream
    fix: Insertion | None


@frozen
class UncheckedLaunch(NativeEvent):
    kernel: str
    dropped: Site | None  # where its status is fetched and thrown away
    synchronised: bool  # a wait follows, which does not report a launch that never started
    torch: bool
    fix: Insertion | None
    excess: str  # the size that can make it fail, if one is known


@frozen
class UnguardedWork(NativeEvent):
    """An entry point that is given tensors works on a device that need not be theirs."""

    cause: str  # missing, lapsed, temporary, fixed or early
    work: Site
    entry: Site
    python_names: tuple[str, ...]  # of the entry point
    tensor: str  # a parameter of the function at `at`, if it has one


@frozen
class Tf32Work(NativeEvent):
    level: str  # unset, tf32 or search
    math: str  # the enumerator, for tf32
    work: Site
    what: str


@frozen
class EarlyHostAccess(NativeEvent):
    """The host touches memory that the GPU may still be using."""

    access: str  # reads, writes or returns
    work: Site
    source: str  # download, upload or kernel
    pinned: bool  # the work is known to be truly asynchronous
    wrong_wait: Site | None  # a wait in between that does not cover the work


Event = NativeEvent | NarrowOffset | UnguardedAccess
