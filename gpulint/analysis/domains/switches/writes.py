"""Follows the program's own writes to the switches, and answers what holds at the present point."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from collections.abc import Sequence as Many
from dataclasses import replace

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.conditions import ALWAYS, Choice, PathConditions, constants, truths
from gpulint.analysis.domains.switches.events import Conditions, Predicate, Setting
from gpulint.analysis.domains.switches.options import Option
from gpulint.analysis.domains.switches.roots import Roots, Start, is_program
from gpulint.analysis.domains.switches.states import TF32_SWITCHES, Slots, SwitchState, SwitchStates, merged
from gpulint.analysis.domains.switches.table import SwitchRow
from gpulint.analysis.facts import Configured
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    FALSE,
    NONE,
    TRUE,
    UNFOLLOWED_DECORATOR,
    UNKNOWN,
    Call,
    Class,
    Constant,
    External,
    Fact,
    Function,
    Mapping,
    Scalar,
    Value,
    literal,
    noted,
)
from gpulint.knowledge import table as tables
from gpulint.source.python import nodes
from gpulint.source.text import Span

FLAGS = "torch.backends.cudnn.flags"
_PRECISION_GETTER = "torch.get_float32_matmul_precision"
_GETTERS = {
    _PRECISION_GETTER: "torch.set_float32_matmul_precision",
    "torch.are_deterministic_algorithms_enabled": "torch.use_deterministic_algorithms",
}
_TF32_SLOTS = frozenset({*TF32_SWITCHES, "all", "cuda_all", "nvidia_tf32"})
_PATCHES = [f"{owner}mock.patch{method}" for owner in ("", "unittest.") for method in ("", ".object")]
_CONTEXTS = (FLAGS, "torch.jit.optimized_execution", "torch.backends.flags", *_PATCHES)
_START = SwitchStates()


@frozen
class Saved(Fact):
    """A value that was read from a switch, and so puts it back."""

    slots: tuple[str, ...]
    states: SwitchStates


@frozen
class Variable(Fact):
    """What the program put in an environment variable; `None` if that is not known."""

    text: str | None


class Switches(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.listeners: list[Callable[[SwitchRow, Value, Span], None]] = []  # told of each lasting write
        self.tf32_setters: set[Start] = set()  # the entries in which TF32 is set
        self.torch_is_imported = False
        self._outer: list[tuple[tuple[str, ...], SwitchStates]] = []  # of the contexts under way

    @property
    def states(self) -> SwitchStates:
        states: SwitchStates = self.cells.get(SwitchStates, _START)
        return states

    @states.setter
    def states(self, states: SwitchStates) -> None:
        self.remember(SwitchStates, None if states == _START else states)

    @property
    def sets_tf32(self) -> bool:
        return bool(self.tf32_setters)

    def usual(self, switch: str) -> list[tuple[Setting, SwitchState]]:
        """What a switch can be here, with the options that decide it at their defaults."""
        return [(state.setting(switch, self.vm.facts.target), state) for state in self.states.usual()]

    def variable(self, name: str) -> Variable | None:
        variable: Variable | None = self.cells.get(name)
        return variable

    def assumed(self, test: nodes.Expression, outcome: bool) -> None:
        states = self.states
        if self.vm.frame.in_step and len(states.members) == 1:
            return
        outcomes = self.vm.tracker(PathConditions).outcomes(test)
        ways = [conditions for answer, conditions in outcomes if answer is outcome]
        self.states = merged(state.given(way) for state in states.members for way in ways)

    def change(self, cases: Many[tuple[Slots, Conditions]]) -> None:
        """Writes slots; which, and with what, may depend on conditions."""
        *_, outermost = self.vm.frame.stack()
        if outermost.on_demand and outermost.in_setup:
            return  # a module's constant is being worked out, out of the order in which code runs
        if any(not _TF32_SLOTS.isdisjoint(slots) for slots, _ in cases):
            self.tf32_setters.add(self.vm.tracker(Roots).start)

        def changed(state: SwitchState, slots: Slots) -> SwitchState:
            return state.having({slot: new and self._placed(new, slot, state) for slot, new in slots.items()})

        self.states = merged(
            changed(narrowed, slots)
            for state in self.states.members
            for slots, conditions in cases
            if (narrowed := state.given(conditions))
        )

    def _placed(self, new: Setting, slot: str, state: SwitchState) -> Setting:
        old = state.setting(slot, self.vm.facts.target)
        undoes = old.undoes if old.on is new.on else old if old.span else None
        for predicate, _ in state.conditions:
            if new.span and isinstance(entry := predicate.subject, Span):  # that of a configuration's option
                self.vm.facts.add(Configured(new.span, entry, "this value decides it"))
        return replace(new, via=self.vm.via(), when=state.conditions, undoes=undoes)

    def write(self, row: SwitchRow, value: Value, span: Span, lasting: bool = True) -> None:
        if lasting:
            for listener in self.listeners:
                listener(row, value, span)
        saved = value.note(Saved)
        if saved and saved.slots[0] == row.slots[0]:
            self._restore(saved.slots, saved.states)
            return
        written = None
        match self.vm.enclosing(span)[-2:]:
            case [nodes.Assign(targets=[_], value=nodes.Constant(value=bool()) as assigned), _]:
                written = Span(span.path, assigned.start, assigned.end)
        setting = Setting(None, span, row.name, literal=written, is_option=not isinstance(value, Constant))
        if not lasting and isinstance(value, Constant) and value.omitted_by and value.omitted_by.span == span:
            setting = replace(setting, is_implied=True)
        cases = [(dict.fromkeys(row.slots, new), when) for new, when in _meanings(row, value, setting)]
        self.change(cases or [({}, ALWAYS)])

    def _restore(self, slots: tuple[str, ...], earlier: SwitchStates) -> None:
        self.states = merged(
            narrowed.having({slot: before.slots.get(slot) for slot in slots})
            for state in self.states.members
            for before in earlier.members
            if (narrowed := state.given(before.conditions))
        )

    def forget_tf32(self, span: Span, spelling: str) -> None:
        """Something that cannot be followed decides on TF32."""
        self.change([(dict.fromkeys(TF32_SWITCHES, Setting(None, span, spelling)), ALWAYS)])

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        row = table.switches("attribute").get(f"{owner.name}.{name}") if isinstance(owner, External) else None
        if row and not self.is_too_new(row.name):
            self.write(row, value, span)

    def is_too_new(self, spelling: str) -> bool:
        return spelling.endswith("fp32_precision") and (self.vm.facts.target.torch_version or (9,)) < (2, 9)

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if not (isinstance(owner, External) and isinstance(result, External)) or name in owner.attributes:
            return result  # a value that an object has kept is what the switch was then
        if result.name == "torch.version.hip" and self.vm.facts.target.platform == "rocm":
            return Constant("ROCm")
        row = table.switches("attribute").get(result.name)
        if row is None:
            return result
        result = noted(result, Saved(row.slots, self.states))
        states = {state.stored(row.slots[0]).on for state in self.states.members}
        is_known = len(states) == 1 and None not in states and not row.words and self._is_whole_run()
        return noted(result, Choice(((states.pop(), ALWAYS),))) if is_known else result

    def _is_whole_run(self) -> bool:
        """Whether all that came before is known. A library's function may be called under any settings."""
        return self.vm.facts.target.platform == "cuda" and is_program(self.vm.tracker(Roots).start)

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if isinstance(owner, External) and owner.name == "os.environ":
            self._export(literal(key), value, span)

    def _export(self, name: nodes.Literal, value: Value, span: Span) -> None:
        self.remember(name, Variable(str(value.value) if isinstance(value, Constant) else None))
        row = table.switches("variable").get(str(name))
        if row and not (row.before_torch and self.torch_is_imported):
            self.write(row, value, span)

    def function_entered(self, function: Function, call: Call) -> None:
        """Another library's decorator, such as PyTorch's `with_tf32_off`, is known only by its name."""
        of_class = function.owner.node.decorators if function.owner else []
        for node in map(nodes.callee_or_self, (*of_class, *function.node.decorators)):
            name = names.external_name(self.vm, function.scope, node)
            head = None if name else names.lookup(self.vm, function.scope, nodes.path_of(node))
            if "tf32" in name.lower() or (
                node in map(nodes.callee_or_self, of_class) and self._sets_tf32(head)
            ):
                self.forget_tf32(self.vm.span(node), nodes.path_of(node))

    def escaped(self, call: Call) -> None:
        if call.name == UNFOLLOWED_DECORATOR and isinstance(function := call.arguments[0], Function):
            heads = (nodes.path_of(nodes.callee_or_self(node)) for node in function.node.decorators)
            if any(self._sets_tf32(names.lookup(self.vm, function.scope, head)) for head in heads):
                self.forget_tf32(call.span, "a decorator")

    def _sets_tf32(self, value: Value | None) -> bool:
        return isinstance(value, Function | Class) and "tf32" in self.vm.effects(value)

    def called(self, call: Call, result: Value) -> Value:
        name, first, second = call.name, call.get(0), call.get(1)
        if row := table.switches("call").get(name):
            self.write(row, next(iter(call.values()), UNKNOWN), call.span)
        elif name in _GETTERS:
            return noted(Scalar("object"), Saved(table.switches("call")[_GETTERS[name]].slots, self.states))
        elif name == "builtins.hasattr" and isinstance(first, External):
            return self._exists(f"{first.name}.{literal(second)}") or result
        elif name == "torch.backends.cudnn.is_available":
            return TRUE
        elif name.endswith((".enter_context", ".enterContext")) and first:
            self._enter(first, call.span)
        elif name.endswith(("().__enter__", "().start")) and call.receiver:
            self._enter(call.receiver, call.span)
        elif name == "torch.jit.set_fusion_strategy":
            is_static = any(literal(leaf) == "STATIC" for leaf in call.leaves())
            self.change([({"jit_static": Setting(is_static, call.span, name)}, ALWAYS)])
        elif first:
            self._patch(call, first, second)
        return result

    def _patch(self, call: Call, first: Value, second: Value | None) -> None:
        """The ways to assign an attribute or a variable by a call, those of test libraries too."""
        name = call.name
        if name.endswith(".setattr") and name != "builtins.setattr":
            for row, value in _patched(call):
                self.write(row, value, call.span)
        elif second and (name in ("os.environ.setdefault", "os.putenv") or name.endswith(".setenv")):
            self._export(literal(first), second, call.span)
        if name == "os.environ.update" and isinstance(first, Mapping):
            for key, value in first.cells.items():
                self._export(key, value, call.span)

    def _exists(self, spelling: str) -> Value | None:
        if spelling in (
            "torch.backends.allow_tf32",
            "torch.backends.cuda.allow_tf32",
            "torch.cuda.allow_tf32",
        ):
            return FALSE
        if spelling not in table.switches("attribute") and spelling not in table.switches("call"):
            return None
        if spelling.endswith("fp32_precision") and not self.vm.facts.target.torch_version:
            return None
        return FALSE if self.is_too_new(spelling) else TRUE

    def context_entered(self, manager: Value, span: Span) -> bool:
        before = self.states
        slots = self._enter(manager, span)
        if slots:
            self._outer.append((slots, before))
        return bool(slots)

    def context_left(self, manager: Value, span: Span) -> None:
        self._restore(*self._outer.pop())

    def _enter(self, manager: Value, span: Span) -> tuple[str, ...]:
        """Returns the slots that the context holds."""
        call = manager.made_by if isinstance(manager, External) else None
        if call is None or call.name not in _CONTEXTS:
            return ()
        if "mock." in call.name:
            writes = _patched(call)
        elif call.name == FLAGS:
            writes = [
                (table.switches("attribute")[spelling], call.get(position, flag) or _left_out(call, default))
                for flag, (position, default, spelling) in tables("switches")["cudnn_flags"].items()
            ]
        else:
            slot, words = (
                ("jit_optimize", {}) if "jit" in call.name else ("all", {"ieee": False, "tf32": True})
            )
            writes = [(SwitchRow(call.name, (slot,), dict(words)), next(iter(call.values()), NONE))]
        slots: tuple[str, ...] = ()
        for row, value in writes:
            if literal(value) is not None or not isinstance(value, Constant):
                self.write(
                    row if "mock." in call.name else replace(row, name=call.name),
                    value,
                    call.span,
                    lasting=False,
                )
                slots += row.slots
        return slots


def _patched(call: Call) -> list[tuple[SwitchRow, Value]]:
    first = call.get(0)
    target = f"{first.name}.{literal(call.get(1))}" if isinstance(first, External) else literal(first)
    row = table.switches("attribute").get(str(target))
    return [(row, call.values()[-1])] if row else []


def _left_out(call: Call, default: bool) -> Value:
    return Scalar() if call.open_keywords or call.spread else Constant(default, omitted_by=call)


def _meanings(row: SwitchRow, value: Value, setting: Setting) -> Iterator[tuple[Setting | None, Conditions]]:
    """What writing `value` can do. A word that the switch does not know does nothing."""
    if not row.words:
        cases = truths(value)
        for answer, when in cases:
            yield replace(setting, on=bool(answer), guessed=is_guess(when)), when
        return
    words, option = constants(value), value.note(Option)
    if words is None and option and option.default is not None:
        words = ((option.default, frozenset({(Predicate(option.key, (option.default,), True), True)})),)
        yield setting, frozenset({(Predicate(option.key, (option.default,), True), False)})
    if words is None:
        yield setting, ALWAYS
    for word, when in words or ():
        meaning = row.words.get(str(word))
        if meaning == "inherit or off":
            yield replace(setting, on=False, inherits=True, guessed=is_guess(when)), when
        elif meaning is not None:
            new = replace(setting, on=meaning, guessed=is_guess(when)) if isinstance(meaning, bool) else None
            yield new, when


def is_guess(conditions: Conditions) -> bool:
    """Whether a value rests on something of which nothing is known, not even a default."""
    return bool(conditions) and all(predicate.usually is None for predicate, _ in conditions)
