"""The states that the switches can be in at one point of a program, each with what leads to it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from gpulint.analysis.domains.switches.choices import agree, is_unusual
from gpulint.analysis.domains.switches.events import Conditions, Setting
from gpulint.analysis.model.values import Fact
from gpulint.target import Target

Slots = Mapping[str, Setting | None]
TF32_SWITCHES = ("matmul", "conv", "rnn")
_MOST_WORLDS = 48
_OWN = {kind: f"torch.backends.cudnn.{kind}.fp32_precision" for kind in ("conv", "rnn")}
_ON_BY_DEFAULT = frozenset(
    {"conv", "rnn", "old_cudnn", "cudnn", "jit_profiling", "jit_optimize", "jit_static", "automatic_dynamic"}
)


@dataclass(frozen=True)
class World:
    written: frozenset[tuple[str, Setting]] = frozenset()
    conditions: Conditions = frozenset()

    @cached_property
    def slots(self) -> dict[str, Setting]:
        return dict(self.written)

    def having(self, changes: Slots) -> World:
        """`None` puts a slot back to its default."""
        slots = {**self.slots, **changes}
        return World(frozenset((slot, one) for slot, one in slots.items() if one), self.conditions)

    def given(self, conditions: Conditions) -> World | None:
        if not agree(self.conditions, conditions):
            return None
        return World(self.written, self.conditions | conditions) if conditions else self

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


@dataclass(frozen=True)
class Worlds(Fact):
    """With no members, the path cannot be taken."""

    members: tuple[World, ...] = (World(),)

    def joined(self, other: Worlds | None) -> Worlds:
        return gathered(self.members + (other or Worlds()).members)

    @property
    def path(self) -> Conditions:
        """What is known to hold here."""
        first, *others = [world.conditions for world in self.members] or [frozenset()]
        return first.intersection(*others)

    def usual(self) -> list[World]:
        """Those that take no more unusual options than getting here does."""
        path = self.path
        usual = [world for world in self.members if not is_unusual(world.conditions - path)]
        return usual or list(self.members)


def gathered(worlds: Iterable[World | None]) -> Worlds:
    """Worlds with the same settings become one."""
    found: dict[frozenset[tuple[str, Setting]], World] = {}
    for world in filter(None, worlds):
        other = found.get(world.written)
        found[world.written] = World(world.written, world.conditions & other.conditions) if other else world
    members = tuple(found.values())
    return Worlds(members if len(members) <= _MOST_WORLDS else (_blurred(members),))


def _blurred(worlds: tuple[World, ...]) -> World:
    shared = worlds[0].written.intersection(*(world.written for world in worlds))
    differing = {
        slot: replace(setting, on=None)
        for world in worlds
        for slot, setting in sorted(world.written - shared, key=lambda pair: pair[0])
    }
    return World(shared).having(differing)
