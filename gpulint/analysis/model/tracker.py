"""How a family of facts rides along with the interpreter.

A tracker overrides the hooks that it needs. It keeps what it knows about values as their `notes`,
and what it knows about the process in `cells` (written with `remember`), so that both follow branches.
It reports by adding events to `vm.facts`. Hooks that return a value may replace the one they are given.
"""

from __future__ import annotations

from collections.abc import Hashable

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.store import Cells
from gpulint.analysis.model.values import Call, Fact, Function, Instance, Sequence, Value
from gpulint.index import TOP_LEVEL
from gpulint.source.python import nodes
from gpulint.source.text import Span


@frozen
class Entry:
    """Where the analysis starts: the file's top level, or a function called with unknown arguments."""

    function: Function | None
    instance: Instance | None = None  # the `self` of a method, as its constructor left it

    @property
    def node(self) -> nodes.Function | None:
        return self.function.node if self.function else None

    @property
    def definition(self) -> str:
        """Its name in the index."""
        return (self.function and self.function.node.definition) or TOP_LEVEL


class Tracker:
    allows_summaries = False  # it need not see inside a call that `interpret/summaries.py` finds plain
    hook_names: frozenset[str] = frozenset()  # of the methods here that its class overrides

    def __init_subclass__(cls) -> None:
        cls.hook_names = frozenset(
            name for name, one in vars(Tracker).items() if getattr(cls, name) is not one
        )

    def __init__(self, vm: Machine) -> None:
        self.vm = vm
        self.cells: Cells = {}

    def wants_detail(self) -> bool:
        """Whether, in the present state, a submodule's call must be followed even if it has been before."""
        return False

    def needs_repeats(self) -> bool:
        """Whether, in the present state, a costly call may clash with what an earlier one has left."""
        return False

    def can_skip(self, function: Function, call: Call) -> bool:
        """Without `allows_summaries`: whether this one call has nothing in it for the tracker."""
        return False

    def needs_inlining(self, function: nodes.Function) -> bool:
        """After a summary's run of `function`: whether it saw what the caller's file may have to report."""
        return False

    def remember(self, key: Hashable, fact: Fact | None) -> None:
        """Sets one of `cells`, on the current path only."""
        self.vm.store.write(self.cells, key, fact)

    def entry_started(self, entry: Entry) -> None:
        """Functions start from the state that the top level left."""

    def entry_finished(self, entry: Entry, result: Value) -> None:
        """What a function did is wound back after this."""

    def finished(self) -> None:
        """The file has been analysed."""

    def imported(self, statement: nodes.Import, span: Span) -> None:
        """An import ran. A project module's top level runs only if a tracker calls `vm.run_module`."""

    def function_entered(self, function: Function, call: Call) -> None:
        """`vm.frame` is the new call's, with its parameters bound."""

    def returned_early(self, value: Value, span: Span) -> None:
        """At any `return` but one that closes its function's body, before the paths are joined."""

    def function_left(self, function: Function, result: Value) -> Value:
        """`vm.frame` is still the ending call's."""
        return result

    def intercept(self, callee: Value, call: Call) -> Value | None:
        """Before any call. A value returned is the call's result, and nothing else happens."""
        return None

    def called(self, call: Call, result: Value) -> Value:
        """After a call of anything but project code, torch included; `call.name` is set."""
        return result

    def escaped(self, call: Call) -> None:
        """The arguments went to code that the analysis does not know, or did not follow."""

    def operated(self, operation: Operation) -> None:
        """Comes before `called` for the same call."""

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        """An operator on values that are not tensors; "[]" is a subscript, "f" an f-string."""
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        return result

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        pass

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        """On anything but a tensor."""

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        """`new` is `None` for `del`."""

    def discarded(self, value: Value, span: Span) -> None:
        """The value of an expression that is a whole statement."""

    def asserted(self, test: nodes.Expression, span: Span) -> None:
        """Before the test is evaluated."""

    def tested(self, value: Value, node: nodes.Node) -> None:
        """The truth of `value`, which `node` gave, is asked for. `not`, `and` and `or` are taken apart."""

    def assumed(self, test: nodes.Expression, outcome: bool) -> None:
        """An arm of a branch begins, whose test has been evaluated and could go either way."""

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        """After a comparison (with its sides), a conditional (its arms), `and`, `or` or `not`."""
        return result

    def yielded(self, value: Value, span: Span) -> None:
        """A generator runs to its end when it is first iterated, so its consumer has not run yet."""

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        return element

    def loop_entered(self, loop: Loop) -> None:
        """Before each pass. A second follows if the first changed a tracker's cell or a variable's kind."""

    def loop_left(self, loop: Loop) -> None:
        pass

    def collected(self, loop: Loop, result: Sequence) -> None:
        """The new list that a comprehension has made, with one loop whose length is not known."""

    def context_entered(self, manager: Value, span: Span) -> bool:
        """Returns whether it wants `context_left`. A decorator from torch is entered around each call."""
        return False

    def context_left(self, manager: Value, span: Span) -> None:
        pass
