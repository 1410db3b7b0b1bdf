"""Which meetings of a host tensor with another device are faults at all, and on which kinds of device."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpulint.analysis.domains.devices.events import Misplaced, Outcome
from gpulint.analysis.evidence.judge import Sighting
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import OriginKind, SymbolKind
from gpulint.source.text import Span

_FARTHEST_CALL = 1  # made in other files, below the one that leaves the checked file
_RIGHTLY_ON_HOST = frozenset({OriginKind.ON_PURPOSE, OriginKind.LAYER, OriginKind.BATCH})


@frozen
class Mix:
    """An event, with the circumstances in which it was seen."""

    event: Misplaced
    seen: Sighting
    loops: tuple[Span, ...]  # the short ones too
    is_module_state: bool  # the host tensor is a parameter or buffer of a module that has not been moved
    is_mask: bool  # the host tensor is a row of booleans that selects

    @property
    def repeated(self) -> bool:
        return self.seen.in_step or bool(self.loops)

    @property
    def kinds(self) -> set[OriginKind]:
        return {origin.made for origin in self.event.host.origins}


@dataclass
class TransferFilter:
    """Decides which mixes to report, from what the whole file showed about their origins."""

    path: str
    filled: set[Span] = field(default_factory=set)  # given host data after they were made
    kept: set[Span] = field(default_factory=set)  # their moved copy is stored for later calls
    read_by_host: set[Span] = field(default_factory=set)  # Python itself reads their values
    sized_by_gpu: set[Span] = field(default_factory=set)  # making them waits, on any device

    def is_fault(self, mix: Mix, strength: int) -> bool:
        """`strength` is that of the evidence that the other side can be a GPU."""
        event = mix.event
        if _is_placeholder(mix) or (strength <= SymbolKind.MODULE and self._is_remote(event)):
            return False
        if event.host.stored_as:
            return OriginKind.ON_PURPOSE not in mix.kinds and (
                mix.seen.in_step or event.outcome is Outcome.RAISES
            )
        if event.outcome is Outcome.RAISES:
            return _raises(mix, strength)
        if event.origin.is_empty or (strength == SymbolKind.ARGUMENT and not event.origin.mirrors):
            return False
        if event.origin.span.path != self.path and not self._is_brought_in(mix, strength):
            return False  # slowness elsewhere is for that file's check to report
        if event.outcome is Outcome.COPIED:
            return self._copies_needlessly(mix)
        if mix.kinds != {OriginKind.SIZES} or any(origin.in_setup for origin in event.host.origins):
            return False
        return event.outcome is Outcome.LEAVES or self._moves_needlessly(mix)

    def unavoidable_wait(self, mix: Mix) -> str:
        """One that would be left if the tensor were made on the GPU."""
        origin = mix.event.origin
        if origin.span in self.sized_by_gpu:
            return "making it waits for the GPU on any device"
        if origin.span in self.read_by_host and mix.event.host.guards is None:
            return "the host reads it too"
        if origin.span in self.filled and mix.event.is_copied_operand:
            return "the host fills it"
        return "selecting by a mask waits on a GPU too" if mix.is_mask and not origin.random else ""

    def _is_remote(self, event: Misplaced) -> bool:
        """Far down in other files, what was not followed outweighs a device that is only assumed."""
        calls_elsewhere = sum(call.path != self.path for call in event.via)
        return event.lies_outside(self.path) and calls_elsewhere > _FARTHEST_CALL

    def _is_brought_in(self, mix: Mix, strength: int) -> bool:
        """Whether this file repeats the use: itself, or through one helper, to which it gives a GPU."""
        event, sites = mix.event, mix.seen.sites
        if event.use.path == self.path:
            return mix.repeated
        in_helper = bool(event.via) and event.via[0].path == self.path and event.origin.via == event.via
        is_below_a_step = mix.seen.in_step and bool(sites) and sites[0].holder.name != "forward"
        is_repeated_here = is_below_a_step or any(loop.path == self.path for loop in mix.loops)
        return in_helper and is_repeated_here and strength >= SymbolKind.INPUT

    def _copies_needlessly(self, mix: Mix) -> bool:
        event, symbol = mix.event, mix.event.other.symbol
        in_own_step = mix.seen.in_step and event.use.path == self.path
        if not mix.kinds <= ({OriginKind.SIZES, OriginKind.DATA} if in_own_step else {OriginKind.SIZES}):
            return False
        if event.fills_host:
            # Outside a module, filling a host buffer from a model is how results are collected.
            return mix.seen.in_step or (symbol is not None and symbol.kind is SymbolKind.ARGUMENT)
        return mix.repeated or event.other.strength <= SymbolKind.CHOSEN

    def _moves_needlessly(self, mix: Mix) -> bool:
        origins, symbol = mix.event.host.origins, mix.event.other.symbol
        if any(origin.span in self.filled or origin.span in self.kept for origin in origins):
            return False
        follows_a_tensor = symbol is not None and (
            symbol.function is not None or symbol.kind is SymbolKind.MODULE
        )
        return follows_a_tensor or all(origin.repeated_by in (origin.span, *mix.loops) for origin in origins)


def _is_placeholder(mix: Mix) -> bool:
    """An empty tensor that stands in until a branch or a pass replaces it; not one that `cat` grows."""
    event, sites = mix.event, mix.seen.sites
    if not event.origin.is_empty:
        return False
    is_replaced_in_loop = bool(mix.loops) and not event.operation.endswith("cat")
    is_default = event.origin.in_setup and bool(sites) and sites[0].is_conditional()
    return event.host.guards is not None or is_replaced_in_loop or is_default


def _raises(mix: Mix, strength: int) -> bool:
    event, kinds = mix.event, mix.kinds
    if OriginKind.ON_PURPOSE in kinds:
        # On one path only, it is an option to offload, whose other half is elsewhere.
        return strength >= SymbolKind.MODULE and event.host.guards is None
    if mix.is_module_state or kinds & _RIGHTLY_ON_HOST:
        if mix.seen.in_setup and event.other.symbol:
            return False  # a constructor tries its layers out before anything has moved
        is_made_in_forward = strength == SymbolKind.INPUT and kinds == {OriginKind.LAYER}
        return strength >= SymbolKind.MODULE or event.other.is_given or is_made_in_forward
    # A function that mixes its arguments with other data may be meant for the host.
    return strength > SymbolKind.ARGUMENT or all(
        (origin.made is not OriginKind.DATA or origin.literal) and not origin.in_setup
        for origin in event.host.origins
    )
