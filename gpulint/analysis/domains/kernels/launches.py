"""Follows sizes from a launch into its Triton kernel, and judges the kernel's addresses there."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpulint.analysis.domains.kernels.callers import may_round
from gpulint.analysis.domains.kernels.offsets import OTHER, Term, uniform
from gpulint.analysis.domains.kernels.overflows import overflows, widened_row
from gpulint.analysis.domains.kernels.overhangs import Checks, has_room, overhangs
from gpulint.analysis.domains.kernels.reader import Reader, Run, width_of
from gpulint.analysis.domains.launches.trackers import triton_launch
from gpulint.analysis.domains.sizes.terms import Size, size_of
from gpulint.analysis.domains.sizes.trackers import Sizes
from gpulint.analysis.facts import OpenQuestion
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.kernel_events import INT32_LIMIT, NarrowOffset, UnguardedAccess
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    Function,
    Mapping,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    leaves,
)
from gpulint.source.python import nodes
from gpulint.source.text import Span

_MARGIN = 1 << 20  # that a guard may leave below the limit


class _Launch(NamedTuple):
    run: Run
    entry: str
    checks: Checks


class KernelLaunches(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._entry, self._checks = "", Checks()
        self._launches: list[_Launch] = []

    def entry_started(self, entry: Entry) -> None:
        self._entry, self._checks = entry.definition, Checks()

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator in ("%", "&"):
            self._check([size_of(operands[0])])
            self._checks = self._checks._replace(divisors=self._checks.divisors | {size_of(operands[1])})
        return result

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        if not isinstance(node, nodes.Comparison):
            return result
        sizes = [size_of(leaf) for part in parts for leaf in leaves(part)]
        if any(abs((one.value or 0) - INT32_LIMIT) <= _MARGIN for one in sizes) or self.vm.uses(
            node, ".iinfo"
        ):
            self._checks = self._checks._replace(minds_limit=True)
        if node.operator not in ("==", "!=", "in", "not in"):
            return result
        if any(one.value or one.sign in ("pow2", "*") for one in sizes):
            self._check(sizes)
        elif any(isinstance(one.key, tuple) and not one.kind for one in sizes):
            self._checks = self._checks._replace(widths=self._checks.widths | {one.key for one in sizes})
        return result

    def _check(self, sizes: list[Size]) -> None:
        keys = {leaf.key for size in sizes for leaf in size.walk()} - {None}
        self._checks = self._checks._replace(keys=self._checks.keys.union(keys, map(_whole, keys)))

    def intercept(self, callee: Value, call: Call) -> Value | None:
        launch = triton_launch(callee)
        if launch is None:
            return None
        kernel, given = launch.kernel, launch.arguments(call)
        tuned = {one.name for one in kernel.node.parameters} - given.keys()
        given |= {name: Scalar() for name in sorted(tuned)}
        with self.vm.trial(Sizes):
            given |= {name: one for name, one in self._settings(kernel).items() if name in tuned}
            given |= self._heuristics(kernel, given, call)
            axes = launch.grid
            if not isinstance(axes, Sequence):
                axes = self.vm.call(axes, Call(call.span, [Mapping(dict(given))], node=call.node))
        is_exact = isinstance(axes, Sequence) and axes.items.exact
        name, via = Span(kernel.scope.path, kernel.node.start, kernel.node.start), (call.span, *self.vm.via())
        run = Run(name, via, [size_of(one) for one in leaves(axes)] if is_exact else [], given, tuned)
        tuners = self._options(kernel, "triton.autotune")
        run.is_pruned = any(one.keyword == "prune_configs_by" for node in tuners for one in node.arguments)
        terms = {one.name: self._term(kernel, one, given[one.name]) for one in kernel.node.parameters}
        Reader(self.vm, run, kernel, terms).read(kernel.node.body)
        self._launches.append(_Launch(run, self._entry, self._checks))
        return None

    def finished(self) -> None:
        """Callers know more of the sizes than their launcher does, and may have padded or checked them."""
        called = {one.run.via[0] for one in self._launches if len(one.run.via) > 1}
        for one in self._launches:
            if len(one.run.via) > 1 or one.run.via[0] not in called:
                for event in (*self._overflows(one), *self._overhangs(one)):
                    self.vm.facts.add(event)

    def _forward_of(self, launch: _Launch) -> list[_Launch]:
        """If it belongs to the backward pass of an autograd function, the launches of the forward pass."""
        cls, _, method = launch.entry.rpartition(".")
        return (
            [one for one in self._launches if one.entry == f"{cls}.forward"] if method == "backward" else []
        )

    def _overflows(self, launch: _Launch) -> Iterator[NarrowOffset]:
        forward = (widened_row(one.run) for one in self._forward_of(launch))
        is_lapse = not any(widened_row(one.run) for one in self._launches if one.entry == launch.entry)
        if not launch.checks.minds_limit:
            yield from overflows(launch.run, min(filter(None, forward), default=None) if is_lapse else None)

    def _overhangs(self, launch: _Launch) -> Iterator[UnguardedAccess]:
        saves_room = any(
            one.checks.divisors or any(map(has_room, one.run.arguments.values()))
            for one in self._forward_of(launch)
        )
        for event in overhangs(launch.run, launch.checks):
            is_open = event.reason in ("count", "rounded") and not event.masked_at
            if event.size is None and (saves_room or (is_open and may_round(self.vm, launch.entry))):
                event = replace(event, reason="caller")
            if event.size is None and event.span.path == self.vm.facts.path:
                self.vm.facts.add(OpenQuestion(launch.entry))  # a caller may know the size
            yield event

    def _options(self, kernel: Function, decorator: str) -> Iterator[nodes.Call]:
        for node, name in zip(kernel.node.decorators, decorators_of(self.vm, kernel), strict=True):
            if name == decorator and isinstance(node, nodes.Call) and node.arguments:
                yield node

    def _evaluate(self, kernel: Function, node: nodes.Expression) -> Value:
        with self.vm.inside(Frame(kernel.scope, on_demand=True)):
            return self.vm.evaluate(node)

    def _settings(self, kernel: Function) -> dict[str, Value]:
        """The largest value that the tuner tries for each parameter."""
        for node in self._options(kernel, "triton.autotune"):
            keywords = {one.keyword: one.value for one in node.arguments}
            configs = self._evaluate(kernel, keywords.get("configs") or node.arguments[0].value)
            made = [getattr(one, "made_by", None) for one in leaves(configs)]
            tables = [one.get(0, "kwargs") if one else None for one in made]
            known = [one.cells for one in tables if isinstance(one, Mapping)]
            if isinstance(configs, Sequence) and configs.items.exact and len(known) == len(tables) > 0:
                tried = {name: [size_of(one.get(name, Scalar())).value for one in known] for name in known[0]}
                return {name: Constant(max(filter(None, ones))) for name, ones in tried.items() if all(ones)}
        return {}

    def _heuristics(self, kernel: Function, given: dict[str, Value], call: Call) -> dict[str, Value]:
        found: dict[str, Value] = {}
        for node in self._options(kernel, "triton.heuristics"):
            rules = self._evaluate(kernel, node.arguments[0].value)
            for key, rule in rules.cells.items() if isinstance(rules, Mapping) else ():
                found[key] = self.vm.call(rule, Call(call.span, [Mapping(given | found)], node=call.node))
        return found

    def _term(self, kernel: Function, parameter: nodes.Parameter, value: Value) -> Term:
        """An argument of unknown type serves as a pointer or a number, whichever the kernel takes it for."""
        if isinstance(value, Tensor):
            return Term(pointer=parameter.name)
        if isinstance(value, Constant) and not isinstance(value.value, int):
            return OTHER
        term = uniform(size_of(value), parameter.name)
        bits = width_of(self.vm, kernel, parameter.annotation)
        is_open = (
            isinstance(value, Opaque) and not value.note(Size) and _is_address(kernel.node, parameter.name)
        )
        return (
            Term(pointer=parameter.name)
            if is_open
            else replace(term, bits=bits or term.bits, is_widened=bits == 64)
        )


def _whole(key: Hashable) -> Hashable:
    """The key of the number of elements, for that of one axis."""
    return (key[0], None) if isinstance(key, tuple) else key


def _is_address(kernel: nodes.Function, name: str) -> bool:
    """A pointer stands first in a sum, and in no product or comparison."""
    found = False
    for node in nodes.walk(kernel.body):
        if isinstance(node, nodes.Binary | nodes.Comparison):
            sides = nodes.path_of(node.left), nodes.path_of(node.right)
            if name in sides and node.operator not in ("+", "is", "is not"):
                return False
            found |= sides[0] == name
        elif isinstance(node, nodes.Update):
            found |= nodes.path_of(node.target) == name
        elif isinstance(node, nodes.Call) and nodes.path_of(node.callee).endswith(("load", "make_block_ptr")):
            found |= any(nodes.path_of(one.value) == name for one in node.arguments[:1])
    return found
