"""Comparisons that ask for closer agreement than TF32 gives."""

from __future__ import annotations

from typing import Any

from gpulint.analysis.domains.precision import table
from gpulint.analysis.domains.precision.events import Need
from gpulint.analysis.domains.precision.magnitudes import EXACT_UP_TO, Magnitude, number
from gpulint.analysis.domains.precision.reporting import LIMIT, Tf32Events
from gpulint.analysis.domains.precision.rounding import Rounded, differ, rounding_of
from gpulint.analysis.domains.switches.roots import Roots, Start
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, External, Value, is_none, leaves, literal
from gpulint.source.python import nodes
from gpulint.source.text import Span

TF32_ERROR = 5e-4  # relative, of one operand
_FLOAT32_ATOL = 1e-5  # results near zero pass only by their `atol`, and TF32 errs by more than this there
_OPERAND_KEYWORDS = (("actual", "input", "a", "first"), ("expected", "other", "desired", "b", "second"))
_BOUNDS = (".assertLess", ".assertLessEqual", "numpy.testing.assert_array_less")


class Comparisons(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.tight_in: set[Start] = set()  # the entries that ask anything for more than TF32's digits
        self._expecting_failure = 0

    def context_entered(self, manager: Value, span: Span) -> bool:
        expects = False
        match self.vm.enclosing(span)[-1:]:
            case [
                nodes.Call(
                    callee=callee, arguments=[nodes.Argument(value=nodes.Name(name="AssertionError")), *_]
                )
            ]:
                expects = "raises" in _last_name(callee).lower()
        self._expecting_failure += expects
        return expects

    def context_left(self, manager: Value, span: Span) -> None:
        self._expecting_failure -= 1

    def called(self, call: Call, result: Value) -> Value:
        name = call.name
        row = table.comparisons().get(name) or table.comparisons().get("torch.Tensor" + name)
        if row and name != "pytest.approx":
            is_method = name not in table.comparisons()
            given = [call.receiver, *call.arguments] if is_method and call.receiver else call.arguments
            whole = Call(
                call.span, given, call.keywords, open_keywords=call.open_keywords or bool(call.spread)
            )
            one, other = (_operand(whole, position) for position in (0, 1))
            if one and other and not self._is_negated(call.span):
                self._compare(one, other, _tolerances(row, whole), call.span)
        elif name in _BOUNDS and len(call.arguments) > 1:
            self._bound(call.arguments[0], call.arguments[1], call.span)
        return result

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        if not isinstance(node, nodes.Comparison):
            return result
        for one, other in parts, parts[::-1]:
            made = other.made_by if isinstance(other, External) and other.name == "pytest.approx()" else None
            if made and made.arguments and node.operator == "==":
                tolerances = _tolerances(table.comparisons()["pytest.approx"], made)
                self._compare(one, made.arguments[0], tolerances, self.vm.span(node))
            elif one.notes and node.operator in ("<", "<=", ">", ">=") and self._is_a_check(one, node):
                self._bound(one, other, self.vm.span(node))
        if node.operator == "==" and any(one.notes for one in parts) and self._is_for_all(node):
            self._compare(parts[0], parts[1], (0.0, 0.0), self.vm.span(node))
        return result

    def _is_a_check(self, value: Value, node: nodes.Node) -> bool:
        """Element by element, a threshold may be a mask; before a bare exit, it only saves further work."""
        rounded = value.note(Rounded)
        if not (rounded and (rounded.is_reduced or self._is_for_all(node))):
            return False
        match [self.vm.module, *self.vm.enclosing(self.vm.span(node))][-3:]:
            case [block, nodes.If(then=[nodes.Return(value=None) | nodes.Continue() | nodes.Break()]), _]:
                return any(
                    isinstance(one, nodes.Raise) and one.start > node.end for one in nodes.children(block)
                )
        return True

    def _around(self, span: Span) -> list[nodes.Node]:
        """What an expression is part of, innermost first."""
        return [one for one in self.vm.enclosing(span)[-2::-1] if not isinstance(one, nodes.Argument)]

    def _is_for_all(self, node: nodes.Node) -> bool:
        return any(_last_name(one) == "all" for one in self._around(self.vm.span(node))[:1])

    def _is_negated(self, span: Span) -> bool:
        match self._around(span):
            case [nodes.Unary(operator="not"), check, *_]:
                return isinstance(check, nodes.Assert) or _last_name(check) == "assertTrue"
            case [check, *_]:
                return _last_name(check) == "assertFalse"
        return False

    def _compare(self, one: Value, other: Value, tolerances: tuple[float, float] | None, span: Span) -> None:
        rounded = differ(one, other)
        if tolerances and _is_tight(*tolerances, 1.0):
            self.tight_in.add(self.vm.tracker(Roots).start)
        elif rounded and not tolerances:
            self.vm.tracker(Tf32Events).is_compared = True
        if rounded and tolerances == (0.0, 0.0) and _is_a_count(rounded, one, other):
            return
        if rounded and tolerances and _is_tight(*tolerances, _scale(one, other)):
            rtol, atol = tolerances
            spelt = [f"{name}={size:g}" for name, size in (("rtol", rtol), ("atol", atol)) if size]
            self._report(rounded, span, ", ".join(spelt))
        else:
            self._accept(one, other)

    def _bound(self, value: Value, limit: Value, span: Span) -> None:
        rounded, size = value.note(Rounded), number(limit)
        if rounded and rounded.is_difference and size:
            tolerance = size**0.5 if rounded.is_squared else size
            if _is_tight(0.0, tolerance, _scale(value)):
                self._report(rounded, span, f"{LIMIT} {size:g}")
                return
        self._accept(value)

    def _report(self, rounded: Rounded, span: Span, detail: str) -> None:
        # Past its budget the interpreter skips calls, and so may have lost the other side's history.
        if self.vm.steps <= self.vm.step_limit and not self._expecting_failure:
            self.vm.tracker(Tf32Events).needs(rounded, Need.COMPARISON, span, detail)

    def _accept(self, *values: Value) -> None:
        for rounded in filter(None, map(rounding_of, values)):
            self.vm.tracker(Tf32Events).accepted.update(work.span for work in rounded.history)


def _last_name(node: nodes.Node) -> str:
    return nodes.last_name(node.callee if isinstance(node, nodes.Call) else node)


def _operand(call: Call, position: int) -> Value | None:
    return next(filter(None, (call.get(position, word) for word in _OPERAND_KEYWORDS[position])), None)


def _tolerances(row: dict[str, Any], call: Call) -> tuple[float, float] | None:
    """Relative and absolute; `None` if they are not known."""
    found: dict[str, float | None] = {}
    for kind in row.keys() - {"names"}:
        position, keyword, default = row[kind]
        given = call.get(position, keyword)
        found[kind] = default if is_none(given) else number(given)
    if call.open_keywords or None in found.values():
        return None
    decimal = found.get("decimal")
    atol = found.get("atol") or (0.0 if decimal is None else 1.5 * 10.0**-decimal)
    return found.get("rtol") or 0.0, atol


def _is_a_count(rounded: Rounded, *sides: Value) -> bool:
    """Whoever expects exactly a small whole number has chosen operands that give it."""
    is_large = any(one and one.exceeds(EXACT_UP_TO) for one in rounded.operands)
    return not is_large and any(isinstance(literal(side), int) for side in sides)


def _scale(*values: Value) -> float:
    magnitudes = (leaf.note(Magnitude) for value in values for leaf in leaves(value) if leaf.note(Rounded))
    return next((one.top for one in magnitudes if one and one.top), 1.0)


def _is_tight(rtol: float, atol: float, scale: float) -> bool:
    """`scale` is only the largest value, so large ones get the benefit of the doubt."""
    error = TF32_ERROR * (scale if scale <= 1 else max(scale / 5, 1))
    return (rtol < TF32_ERROR and atol < error) or (
        rtol <= 2 * TF32_ERROR and atol <= _FLOAT32_ATOL and scale == 1
    )
