"""Decides whether a host tensor's meeting with a GPU's is a fault, given how good the evidence is."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpulint.analysis.domains.devices.events import Misplaced, Outcome
from gpulint.analysis.domains.devices.surroundings import Site
from gpulint.analysis.model.devices import OriginKind, SymbolKind
from gpulint.source.python import nodes
from gpulint.source.text import Span

_FARTHEST_CALL = 1  # made in other files, below the one that leaves the checked file
_RIGHTLY_ON_HOST = frozenset({OriginKind.ON_PURPOSE, OriginKind.LAYER, OriginKind.BATCH})


@dataclass(frozen=True)
class Meeting:
    """An event, with the circumstances in which it was seen."""

    event: Misplaced
    in_step: bool
    loops: tuple[Span, ...]
    entry: nodes.Function | None
    is_module_state: bool  # the host tensor is a parameter or buffer of a module that has not been moved
    is_mask: bool  # the host tensor is a row of booleans that selects
    sites: tuple[Site, ...]  # the use, then the calls that led to it

    @property
    def repeated(self) -> bool:
        return self.in_step or bool(self.loops)

    @property
    def is_called_in_step(self) -> bool:
        """Whether the function with the use is below a step, and is not one itself."""
        return self.in_step and bool(self.sites) and self.sites[0].holder.name != "forward"

    @property
    def kinds(self) -> set[OriginKind]:
        return {origin.made for origin in self.event.host.origins}


@dataclass
class Scales:
    """What the whole file showed about its origins."""

    path: str
    filled: set[Span] = field(default_factory=set)  # given host data after they were made
    kept: set[Span] = field(default_factory=set)  # their moved copy is stored for later calls

    def is_fault(self, meeting: Meeting, strength: int) -> bool:
        """`strength` is that of the evidence that the other side can be a GPU."""
        event = meeting.event
        if not strength or _is_placeholder(meeting):
            return False
        if self._is_remote(event):
            return False
        if event.host.stored_as:
            return OriginKind.ON_PURPOSE not in meeting.kinds and (
                meeting.in_step or event.outcome is Outcome.RAISES
            )
        if event.outcome is Outcome.RAISES:
            return _raises(meeting, strength)
        if event.origin.is_empty or (strength == SymbolKind.ARGUMENT and not event.origin.mirrors):
            return False
        if event.origin.span.path != self.path and not self._is_brought_in(meeting, strength):
            return False  # slowness elsewhere is for that file's check to report
        if event.outcome is Outcome.COPIED:
            return self._copies_needlessly(meeting)
        if meeting.kinds != {OriginKind.SIZES} or any(origin.in_setup for origin in event.host.origins):
            return False
        return event.outcome is Outcome.LEAVES or self._moves_needlessly(meeting)

    def _is_remote(self, event: Misplaced) -> bool:
        """Far down in other files, what the analysis did not follow outweighs what this file passed in."""
        calls_elsewhere = sum(call.path != self.path for call in event.via)
        return event.lies_outside(self.path) and calls_elsewhere > _FARTHEST_CALL

    def _is_brought_in(self, meeting: Meeting, strength: int) -> bool:
        """Whether this file repeats the use: itself, or through one helper, to which it gives a GPU."""
        event = meeting.event
        if event.use.path == self.path:
            return meeting.repeated
        in_helper = bool(event.via) and event.via[0].path == self.path and event.origin.via == event.via
        is_repeated_here = meeting.is_called_in_step or any(loop.path == self.path for loop in meeting.loops)
        return in_helper and is_repeated_here and strength >= SymbolKind.INPUT

    def _copies_needlessly(self, meeting: Meeting) -> bool:
        event, symbol = meeting.event, meeting.event.other.symbol
        in_own_step = meeting.in_step and event.use.path == self.path
        if not meeting.kinds <= ({OriginKind.SIZES, OriginKind.DATA} if in_own_step else {OriginKind.SIZES}):
            return False
        if event.fills_host:
            # Outside a module, filling a host buffer from a model is how results are collected.
            return meeting.in_step or (symbol is not None and symbol.kind is SymbolKind.ARGUMENT)
        return meeting.repeated or event.other.strength <= SymbolKind.CHOSEN

    def _moves_needlessly(self, meeting: Meeting) -> bool:
        origins, symbol = meeting.event.host.origins, meeting.event.other.symbol
        if any(origin.span in self.filled or origin.span in self.kept for origin in origins):
            return False
        follows_a_tensor = symbol is not None and (
            symbol.function is not None or symbol.kind is SymbolKind.MODULE
        )
        return follows_a_tensor or all(
            origin.repeated_by in (origin.span, *meeting.loops) for origin in origins
        )


def _is_placeholder(meeting: Meeting) -> bool:
    """An empty tensor that stands in until a branch or a pass replaces it; not one that `cat` grows."""
    event = meeting.event
    is_replaced_in_loop = bool(meeting.loops) and not event.operation.endswith("cat")
    is_default = event.origin.in_setup and bool(meeting.sites) and meeting.sites[0].is_conditional()
    return event.origin.is_empty and (event.host.guards is not None or is_replaced_in_loop or is_default)


def _raises(meeting: Meeting, strength: int) -> bool:
    event, kinds = meeting.event, meeting.kinds
    if OriginKind.ON_PURPOSE in kinds:
        # On one path only, it is an option to offload, whose other half is elsewhere.
        return strength >= SymbolKind.MODULE and event.host.guards is None
    if meeting.is_module_state or kinds & _RIGHTLY_ON_HOST:
        is_made_in_forward = strength == SymbolKind.INPUT and kinds == {OriginKind.LAYER}
        return strength >= SymbolKind.MODULE or event.other.is_given or is_made_in_forward
    # A function that mixes its arguments with other data may be meant for the host.
    return strength > SymbolKind.ARGUMENT or all(
        (origin.made is not OriginKind.DATA or origin.literal) and not origin.in_setup
        for origin in event.host.origins
    )
