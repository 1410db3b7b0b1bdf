"""One function's stream blocks, waits and variables, in the order in which they are written."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpulint.source.python import nodes

CURRENT = "<current>"  # the stream that the function is called on
WAITS = ("wait_stream", "wait_event", "wait")
RECORDS = ("record", "record_event")
_SWITCH = re.compile(r"StreamContext|(?:\w+_)?stream(?:_context|_ctx)?")
_LEAVING = (nodes.Return, nodes.Raise, nodes.Continue, nodes.Break)


@dataclass(frozen=True, eq=False)
class Block:
    """The body of a `with` that makes a side stream current."""

    stream: str
    node: nodes.With

    @property
    def attribute(self) -> str:
        return self.stream.partition("[")[0].rpartition(".")[2]


@dataclass(frozen=True)
class Setting:
    """What encloses a node."""

    block: Block | None = None
    tests: frozenset[tuple[str, bool]] = frozenset()
    reach: int = 1 << 62  # no path from the node gets past this offset
    loop: nodes.Statement | None = None  # the innermost

    @property
    def stream(self) -> str:
        return self.block.stream if self.block else CURRENT

    def excludes(self, other: Setting) -> bool:
        return any((test, not outcome) in other.tests for test, outcome in self.tests)


def name_of(call: nodes.Call) -> str:
    return call.callee.name if isinstance(call.callee, nodes.Attribute | nodes.Name) else ""


def receiver_of(call: nodes.Call) -> nodes.Expression | None:
    return call.callee.owner if isinstance(call.callee, nodes.Attribute) else None


class Outline:
    def __init__(self, function: nodes.Function, text: str) -> None:
        self.function, self.source = function, text
        self.blocks: list[Block] = []
        self.settings: dict[nodes.Node, Setting] = {}
        self.assignments: defaultdict[str, list[nodes.Assign]] = defaultdict(list)
        self._streams = {  # as they are written; a `with` can enter a stream itself
            text[part.start : part.end]
            for node in nodes.walk(function.body)
            if isinstance(node, nodes.Call) and name_of(node) in ("wait_stream", "record")
            for part in [receiver_of(node) if name_of(node) != "record" else None, *node.arguments]
            if part
        }
        self._closures: dict[str, nodes.Function] = {}
        self._visit(function.body, Setting())
        self.nodes = sorted(self.settings, key=lambda node: (node.end, -node.start))
        self.calls = [node for node in self.nodes if isinstance(node, nodes.Call)]

    def stream(self, node: nodes.Expression | None, setting: Setting) -> str:
        """A name for a stream that all its spellings in the function share."""
        if node is None:
            return setting.stream
        if isinstance(node, nodes.Name) and len(made := self.assignments.get(node.name, [])) == 1:
            value = _value_for(made[0], node.name)
            if made[0].end <= node.start and value:
                is_alias = nodes.path_of(value) or _is_current(value)
                return self.stream(value, self.settings[made[0]]) if is_alias else node.name
        return setting.stream if _is_current(node) else self.text(node)

    def text(self, node: nodes.Node | None) -> str:
        return self.source[node.start : node.end] if node else ""

    def captured(self, call: nodes.Call) -> list[nodes.Name]:
        """The variables that a call of one of the function's closures passes on, placed at that call."""
        closure = self._closures.get(nodes.path_of(call.callee))
        if closure is None or re.search("wait|sync|non_blocking", self.text(closure)):
            return []
        own = {parameter.name for parameter in closure.parameters}
        given = (one.value for one in nodes.walk(closure.body) if isinstance(one, nodes.Argument))
        names = sorted({one.name for one in given if isinstance(one, nodes.Name)} - own)
        found = [nodes.Name(call.start, call.end, name) for name in names]
        self.settings.update(dict.fromkeys(found, self.settings[call]))
        return found

    def _visit(self, body: list[nodes.Statement], setting: Setting) -> None:
        if body and isinstance(body[-1], _LEAVING):
            setting = replace(setting, reach=min(setting.reach, body[-1].end))
        for statement in body:
            if isinstance(statement, nodes.If):
                self._note(statement.test, setting)
                test, holds = self._test(statement.test)
                for arm, outcome in (statement.then, holds), (statement.otherwise, not holds):
                    self._visit(arm, replace(setting, tests=setting.tests | {(test, outcome)}))
            elif isinstance(statement, nodes.With):
                self._with(statement, setting)
            elif isinstance(statement, nodes.For | nodes.While):
                self._note(statement.source if isinstance(statement, nodes.For) else statement.test, setting)
                self._visit(statement.body, replace(setting, loop=statement))
                self._visit(statement.otherwise, setting)
            elif isinstance(statement, nodes.Try):
                for part in statement.body, *statement.handlers, statement.final:
                    self._visit(part, setting)
            elif isinstance(statement, nodes.Function):
                self._closures[statement.name] = statement
            elif not isinstance(statement, nodes.Class):
                self._note(statement, setting)

    def _test(self, test: nodes.Expression) -> tuple[str, bool]:
        if isinstance(test, nodes.Unary) and test.operator == "not":
            text, holds = self._test(test.operand)
            return text, not holds
        text = self.text(test)
        return text.replace(" is not ", " is "), text.count(" is not ") != 1

    def _with(self, node: nodes.With, setting: Setting) -> None:
        manager = node.manager
        self._note(manager, setting)
        is_named_so = isinstance(manager, nodes.Call) and _SWITCH.fullmatch(name_of(manager))
        given = manager.arguments if isinstance(manager, nodes.Call) and is_named_so else []
        is_switch = bool(given) or self.text(manager) in self._streams
        stream = self.stream(given[0].value if given else manager, setting)
        if stream != CURRENT and is_switch:
            self.blocks.append(Block(stream, node))
            setting = replace(setting, block=self.blocks[-1])
        elif is_switch:
            setting = replace(setting, block=None)
        elif "stream" in stream.lower():  # it may switch to any stream
            setting = replace(setting, block=Block(stream, node))
        self._visit(node.body, setting)

    def _note(self, root: nodes.Node, setting: Setting) -> None:
        inside = list(nodes.walk(root))
        deferred = {one for node in inside if isinstance(node, nodes.Lambda) for one in nodes.walk(node)}
        for node in inside:
            if node not in deferred:
                self.settings[node] = setting
        if isinstance(root, nodes.Assign) and root.value:
            for name in _names(root.targets):
                self.assignments[name].append(root)


def _is_current(node: nodes.Expression | None) -> bool:
    """As elsewhere, a function is taken to be called on the default stream."""
    return isinstance(node, nodes.Call) and bool(re.search(r"current.*stream|^default_stream", name_of(node)))


def _value_for(assignment: nodes.Assign, name: str) -> nodes.Expression | None:
    target, value = assignment.targets[0], assignment.value
    if isinstance(target, nodes.Display) and isinstance(value, nodes.Display):
        pairs = zip(target.items, value.items, strict=False)
        return next((one for variable, one in pairs if nodes.path_of(variable) == name), None)
    return value if isinstance(target, nodes.Name) else None


def _names(targets: list[nodes.Expression]) -> Iterator[str]:
    for target in targets:
        if isinstance(target, nodes.Name):
            yield target.name
        elif isinstance(target, nodes.Display):
            yield from _names(target.items)


def on_path(outline: Outline, block: Block) -> list[nodes.Call]:
    """The calls that can run in one call of the function with the block."""
    setting, settings = outline.settings[block.node.manager], outline.settings
    return [
        call
        for call in outline.calls
        if not settings[call].excludes(setting) and settings[call].reach >= block.node.start
    ]


def assignments_before(outline: Outline, name: nodes.Name) -> list[nodes.Assign]:
    return [
        one
        for one in outline.assignments.get(name.name, ())
        if one.end <= name.start <= outline.settings[one].reach
    ]


def last_assignment(outline: Outline, name: nodes.Name, path: Setting | None = None) -> nodes.Assign | None:
    """On a path through the name's own setting, or through another."""
    made = reversed(assignments_before(outline, name))
    return next(
        (one for one in made if not outline.settings[one].excludes(path or outline.settings[name])), None
    )


def waiter(outline: Outline, call: nodes.Call) -> str:
    if name_of(call) not in WAITS:
        return ""
    given = call.arguments[0].value if call.arguments else None
    return outline.stream(given if name_of(call) == "wait" else receiver_of(call), outline.settings[call])


def awaited(outline: Outline, call: nodes.Call) -> str:
    if mark := recording(outline, call):
        return marked(outline, mark)
    is_plain = name_of(call) == "wait_stream" and call.arguments
    return outline.stream(call.arguments[0].value, outline.settings[call]) if is_plain else ""


def recording(outline: Outline, wait: nodes.Call) -> nodes.Call | None:
    """The one call above that records the event of a wait."""
    given = wait.arguments[0].value if wait.arguments else None
    event = {"wait": receiver_of(wait), "wait_event": given}.get(name_of(wait))
    if event is None:
        return None
    made = [one.value for one in assignments_before(outline, event)] if isinstance(event, nodes.Name) else []
    found = [one for one in made if isinstance(one, nodes.Call) and name_of(one) == "record_event"]
    found += [
        call
        for call in outline.calls
        if call.end <= wait.start
        and name_of(call) == "record"
        and outline.text(receiver_of(call)) == outline.text(event)
    ]
    return found[0] if len(found) == 1 else None


def marked(outline: Outline, call: nodes.Call) -> str:
    """The stream on which a call records an event."""
    given = call.arguments[0].value if call.arguments else None
    return outline.stream(given if name_of(call) == "record" else receiver_of(call), outline.settings[call])


def joins_stream(outline: Outline, call: nodes.Call, stream: str) -> bool:
    """Whether a call waits for a stream, or records an event on it."""
    return (marked if name_of(call) in RECORDS else awaited)(outline, call) == stream
