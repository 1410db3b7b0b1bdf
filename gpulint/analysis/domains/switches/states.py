"""The states that the switches can be in at one point of a program, each with what leads to it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from gpulint.analysis.domains.switches.conditions import agree, is_unusual
from gpulint.analysis.domains.switches.events import Conditions, Setting
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.values import Fact
from gpulint.target import Target

Slots = Mapping[str, Setting | None]
TF32_SWITCHES = ("matmul", "conv", "rnn")
_MOST_STATES = 48
_OWN = {kind: f"torch.backends.cudnn.{kind}.fp32_precision" for kind in ("conv", "rnn")}
_ON_BY_DEFAULT = frozenset(
    {"conv", "rnn", "old_cudnn", "cudnn", "jit_profiling", "jit_optimize", "jit_static", "automatic_dynamic"}
)


@frozen
class SwitchState:
    written: frozenset[tuple[str, Setting]] = frozenset()
    conditions: Conditions = frozenset()

    @cached_property
    def slots(self) -> dict[str, Setting]:
        return dict(self.written)

    def having(self, changes: Slots) -> SwitchState:
        """`None` puts a slot back to its default."""
        slots = {**self.slots, **changes}
        return SwitchState(frozenset((slot, one) for slot, one in slots.items() if one), self.conditions)

    def given(self, conditions: Conditions) -> SwitchState | None:
        if not agree(self.conditions, conditions):
            return None
        return SwitchState(self.written, self.conditions | conditions) if conditions else self

    def stored(self, slot: str) -> Setting:
        return self.slots.get(slot) or Setting(slot in _ON_BY_DEFAULT)

    def setting(self, switch: str, target: Target) -> Setting:
        """What holds for a kind of work, once fallbacks and overrides are taken into account."""
        if switch in TF32_SWITCHES:
            return self._tf32(switch, target)
        if switch == "benchmark":
            if self.stored("cudnn").on is False:
                return self.stored("cudnn")
            on_by_default = target.platform == "rocm" and (target.torch_version or ()) < (2, 7)
            return self.slots.get(switch) or Setting(on_by_default)
        if switch == "jit_profiling":
            vetoes = (self.stored(slot) for slot in ("jit_optimize", "jit_static"))
            return next((veto for veto in vetoes if veto.on is False), self.stored(switch))
        return self.stored(switch)

    def _tf32(self, switch: str, target: Target) -> Setting:
        override = self.slots.get("nvidia_tf32")
        if override and not override.on and target.platform == "cuda":
            return override
        if self.stored("cudnn").on is False:
            switch = "matmul"  # PyTorch's own convolutions and RNNs are built on it
        own, general = self.slots.get(switch), self.slots.get("cuda_all") or self.slots.get("all")
        if own and own.inherits and general:
            return general
        if (
            own
            and own.on is False
            and general
            and general.on
            and switch != "matmul"
            and own.spelling != _OWN[switch]
        ):
            return replace(
                general, missed_by=own
            )  # the old API's `False` only means "as the general setting"
        if own:
            is_ignored = own.on and general and general.on is False
            return replace(own, missed_by=general) if is_ignored else own
        if general and (switch == "matmul" or general.on is not False or reaches_cudnn(target)):
            return general
        if switch == "matmul":
            return Setting(False)
        return Setting(None if target.platform == "rocm" else True, missed_by=general)


def reaches_cudnn(target: Target) -> bool:
    """Whether the general `fp32_precision` settings are sure to turn cuDNN's TF32 off."""
    return (target.torch_version or ()) >= (2, 13)


@frozen
class SwitchStates(Fact):
    """With no members, the path cannot be taken."""

    members: tuple[SwitchState, ...] = (SwitchState(),)

    def outline(self) -> object:
        """`None` for the defaults, under whatever conditions."""
        return {state.written for state in self.members if state.written} or None

    def joined(self, other: SwitchStates | None) -> SwitchStates:
        return merged(self.members + (other or SwitchStates()).members)

    @property
    def path(self) -> Conditions:
        """What is known to hold here."""
        first, *others = [state.conditions for state in self.members] or [frozenset()]
        return first.intersection(*others)

    def usual(self) -> list[SwitchState]:
        """Those that take no more unusual options than getting here does."""
        path = self.path
        usual = [state for state in self.members if not is_unusual(state.conditions - path)]
        return usual or list(self.members)


def merged(states: Iterable[SwitchState | None]) -> SwitchStates:
    """States with the same settings become one."""
    found: dict[frozenset[tuple[str, Setting]], SwitchState] = {}
    for state in filter(None, states):
        other = found.get(state.written)
        found[state.written] = (
            SwitchState(state.written, state.conditions & other.conditions) if other else state
        )
    members = tuple(found.values())
    return SwitchStates(members if len(members) <= _MOST_STATES else (_widened(members),))


def _widened(states: tuple[SwitchState, ...]) -> SwitchState:
    shared = states[0].written.intersection(*(state.written for state in states))
    differing = {
        slot: replace(setting, on=None)
        for state in states
        for slot, setting in sorted(state.written - shared, key=lambda pair: pair[0])
    }
    return SwitchState(shared).having(differing)
