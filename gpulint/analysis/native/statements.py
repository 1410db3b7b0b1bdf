"""The interpreter's second layer: scopes, branches and loops."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from gpulint.analysis.native.context import Context, State, merge
from gpulint.analysis.native.expressions import Expressions
from gpulint.analysis.native.external_calls import unknown_code
from gpulint.analysis.native.library import Call
from gpulint.analysis.native.values import Kind, Object, Value, Variable, is_kind, join
from gpulint.source.native.nodes import Node, Type


class Statements(Expressions):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.steps = 0
        self.discarded: Node | None = None  # the expression whose value the present statement drops
        self.statics: dict[Node, Variable] = {}
        self.handlers.update(
            {
                "block": self.block,
                "sequence": self._sequence,
                "discard": self._discard,
                "declare": self._declare,
                "if": self._branch,
                "choice": self._branch,
                "loop": self._loop,
                "switch": self._switch,
                "try": self._try,
                "return": self._return,
                "throw": self._throw,
                "break": self._jump,
                "continue": self._jump,
                "goto": self._goto,
                "label": self._label,
                "unreadable": self._unreadable,
            }
        )

    @abstractmethod
    def construct(self, declared: Type, arguments: Sequence[Node], node: Node) -> Value: ...

    @abstractmethod
    def destroy(self, value: Value, node: Node) -> None: ...

    def block(self, node: Node) -> None:
        frame = self.context.frames[-1]
        frame.scopes.append({})
        held = len(frame.cleanups)
        self._run(node.children)
        self._clean_up(held)
        del frame.cleanups[held:]
        frame.scopes.pop()

    def _clean_up(self, held: int) -> None:
        for cleanup in reversed(self.context.frames[-1].cleanups[held:]):
            if self.context.state.live:
                cleanup()

    def _run(self, statements: Sequence[Node]) -> Value:
        value = None
        for statement in statements:
            if not self.context.state.live and statement.kind != "label":
                continue
            self.steps += 1
            value = self.evaluate(statement)
        return value

    def _sequence(self, node: Node) -> Value:
        return self._run(node.children)

    def _discard(self, node: Node) -> None:
        for expression in node.children:
            self.discarded = expression
            value = self.evaluate(expression)
            if expression.kind == "name" and isinstance(value, str):
                self._unreadable(expression)  # a macro from a header that is not in the project

    def _unreadable(self, node: Node) -> None:
        unknown_code(self.library, Call(self.context.point(node), node.text, []), discarded=True)

    def _declare(self, node: Node) -> Value:
        context, declared = self.context, node.type
        scope = context.frames[-1].scopes[-1]
        given = node.children[0] if node.children else None
        if declared.reference and given and (place := self._referent(given)):
            scope[node.text] = place
            return None
        if node in self.statics:
            scope[node.text] = self.statics[node]
            return None
        before = context.state.selected, context.state.current, len(self.library.streams.works)
        if given is None or given.kind == "list":
            value = self.construct(declared, given.children if given else (), node)
        else:
            value = self.evaluate(given)
        variable = scope[node.text] = Variable((Object(Kind.VARIABLE), node.text), declared)
        if declared.static:
            self.statics[node] = variable
            value = self._on_later_calls(value, node)
        else:
            context.frames[-1].owned.append(variable.location)
        if value is not None or (given and not declared.static):
            self.store(variable.location, value, declared, node)
        if is_kind(value, Kind.GUARD):
            context.frames[-1].cleanups.append(lambda: self._release_guard(node, *before))
        elif isinstance(value, Object) and value.made and value.made.node is node and not declared.static:
            context.frames[-1].cleanups.append(lambda: self.destroy(value, node))
        return value

    def _referent(self, given: Node) -> Variable | None:
        """What a reference is bound to, where finding out runs no code."""
        return self.place(given) if given.kind in ("name", "member") else None

    def _on_later_calls(self, value: Value, node: Node) -> Value:
        """A static variable is initialised once, and may have been changed since."""
        if isinstance(value, Object):
            if value.kind is Kind.CURRENT_STREAM:
                return Object(Kind.CACHED_STREAM, made=self.context.point(node))
            value.kept, value.unguarded = True, False
            if value.kind is Kind.OPAQUE:
                return Object(Kind.OPAQUE, value.type, kept=True)
        return None if isinstance(value, int) and not node.type.const else value

    def _release_guard(self, node: Node, selected: bool, current: Value, works: int) -> None:
        state = self.context.state
        if state.selected and not selected and works == len(self.library.streams.works):
            self.library.devices.failed = "lapsed", self.context.point(node)
        state.selected, state.current = selected, current

    def alternatives(self, paths: Sequence[Callable[[], Value]]) -> Value:
        context = self.context
        start, ends, values = context.state, [], []
        for number, path in enumerate(paths, 1):
            context.state = start if number == len(paths) else start.copy()
            value = path()
            ends.append(context.state)
            if context.state.live:
                values.append(value)
        context.state = merge(ends)
        return join(values)

    def _branch(self, node: Node) -> Value:
        context = self.context
        test, consequence, alternative = node.children
        scopes = context.frames[-1].scopes
        if node.kind == "if":
            scopes.append({})
        condition = self.evaluate(test)
        idle = is_kind(condition, Kind.STATUS) and _is_empty(consequence) and _is_empty(alternative)
        decided = None if idle else self.test(condition)
        if decided is None or self._chooses_math(node):
            context.conditions.append((condition, context.point(test)))
            value = self.alternatives(
                [lambda: self.evaluate(consequence), lambda: self.evaluate(alternative)]
            )
            context.conditions.pop()
        else:
            value = self.evaluate(consequence if decided else alternative)
        if node.kind == "if":
            scopes.pop()
        return value

    def _chooses_math(self, branch: Node) -> bool:
        """An option for the math type is one even where this caller's choice is known."""
        text, test = self.context.unit.expanded.text, branch.children[0]
        by_data_type = "CUDNN_DATA_" in text[test.start : test.end]
        return test.kind != "number" and not by_data_type and text.find("_MATH", test.end, branch.end) >= 0

    def _loop(self, node: Node) -> None:
        """Runs the body once, and again if it leaves work or a status that the next round may meet."""
        context = self.context
        if node.text != "once":
            self._forget_counters(node)
        earlier, fetches = context.state.in_flight, self.library.launches.fetches
        exits = self._round(node)
        left = [pending for pending in context.state.in_flight if pending not in earlier]
        checked_next = context.state.launches and self.library.launches.fetches > fetches
        again = checked_next or any(not pending.partial for pending in left)
        if node.text != "once" and context.state.live and again:
            exits.append(context.state.copy())
            # The next round works on another part of such a buffer.
            context.state.in_flight = tuple(
                f for f in context.state.in_flight if not (f.partial and f in left)
            )
            exits += self._round(node)
        context.state = merge([context.state, *exits])

    def _round(self, node: Node) -> list[State]:
        context = self.context
        test, body, step = node.children
        jumps = context.frames[-1].jumps
        self.test(self.evaluate(test))
        skipped = context.state.copy() if node.text != "once" else None
        jumps.append([])
        context.loops += node.text != "once"
        self.evaluate(body)
        context.loops -= node.text != "once"
        taken = jumps.pop()
        context.state = merge([context.state, *(state for kind, state in taken if kind == "continue")])
        self._run([step])
        exits = [state for kind, state in taken if kind == "break"]
        # A loop is taken to run, unless nothing would be left to follow it.
        return [skipped] if skipped and not exits and not context.state.live else exits

    def _forget_counters(self, loop: Node) -> None:
        store = self.context.state.store
        for node in loop.flattened():
            if node.kind == "assign" and node.children[0].kind == "name":
                variable = self.variable(node.children[0].text)
                if variable and isinstance(store.get(variable.location), int) and not variable.type.pointer:
                    store[variable.location] = Object(Kind.COUNT)

    def _switch(self, node: Node) -> None:
        context = self.context
        subject, *cases = node.children
        condition = self.evaluate(subject)
        self.test(condition)
        labels = [case.children[0].text if case.kind == "case" else None for case in cases]
        only = labels.index(condition) if isinstance(condition, str) and condition in labels else None
        start, jumps = context.state, context.frames[-1].jumps
        context.state = State(live=False)
        context.conditions.append((condition, context.point(subject)))
        jumps.append([])
        for number, case in enumerate(cases):
            if only in (None, number):
                context.state = merge([context.state, start.copy()])
            self._run(case.children[1:] if case.kind == "case" else [case])
        taken = jumps.pop()
        context.conditions.pop()
        if jumps:
            jumps[-1] += [jump for jump in taken if jump[0] == "continue"]
        ends = [context.state, *(state for kind, state in taken if kind == "break")]
        complete = only is not None or any(case.text == "default" for case in cases)
        context.state = merge(ends if complete else [*ends, start])

    def _try(self, node: Node) -> None:
        self.alternatives([partial(self.evaluate, part) for part in node.children])

    def _return(self, node: Node) -> None:
        context = self.context
        value = self._run(node.children)
        if node.children and len(context.frames) == 1:
            self.library.launches.examine(value)
            if "async" not in context.entry.name.lower():
                self.library.memory.hand_over(value, node)
        self._clean_up(0)
        context.frames[-1].returns.append((value, context.state))
        context.state = State(live=False)

    def _throw(self, node: Node) -> None:
        self.library.launches.examine(self._run(node.children))
        self.context.state.live = False

    def _goto(self, node: Node) -> None:
        context = self.context
        # It also falls through, which stands in for a jump back or into another block.
        context.frames[-1].gotos.setdefault(node.text, []).append(context.state.copy())

    def _label(self, node: Node) -> None:
        context = self.context
        context.state = merge([context.state, *context.frames[-1].gotos.pop(node.text, ())])
        self._run(node.children)

    def _jump(self, node: Node) -> None:
        if jumps := self.context.frames[-1].jumps:
            jumps[-1].append((node.kind, self.context.state))
            self.context.state = State(live=False)


def _is_empty(statement: Node) -> bool:
    return all(node.kind in ("block", "discard", "other") for node in statement.flattened())
