"""What the checked file shows about its symbolic devices: which are asked for, which stay on the host."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from gpulint.analysis.model import classes
from gpulint.analysis.model.devices import DeviceKind, DeviceSymbol, SymbolKind
from gpulint.analysis.model.guards import tested_types
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    Call,
    External,
    Function,
    Instance,
    Opaque,
    Partial,
    Scalar,
    Tensor,
    Value,
    leaves,
    literal,
)
from gpulint.analysis.torch import modules
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_DEEPEST_SETUP = 3  # helpers below a constructor


def is_private(function: nodes.Function) -> bool:
    return function.name[0] == "_" and not function.name.endswith("__")


def _is_host_library(name: str) -> bool:
    return name in knowledge.names("libraries", "host_readers", "libraries")


def _is_text(value: Value) -> bool:
    return isinstance(literal(value), str) or (isinstance(value, Scalar) and value.kind == "text")


def _is_dictionary_test(test: nodes.Expression, symbol: DeviceSymbol) -> bool:
    if not isinstance(test, nodes.Call) or "dict" not in tested_types(test):
        return False
    return nodes.path_of(test.arguments[0].value) == symbol.name


class Usage(NamedTuple):
    asked_for_device: set[DeviceSymbol]
    combined: set[DeviceSymbol]  # with something else on a device


class Parameters(Tracker):
    """Its answers are complete once the file has been analysed."""

    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.entry = Entry(None)
        self.read_on_host: set[DeviceSymbol] = set()  # those that reach NumPy or the like
        self._given_to_host_code: set[DeviceSymbol] = set()  # also by a helper, or to any host library
        self._sent: set[DeviceSymbol] = set()  # to another process, by RPC
        self.holders: set[DeviceSymbol] = set()  # of objects and dictionaries, whose parts may be anywhere
        self.stateful: set[nodes.Function | None] = set()  # entries whose object has layers or parameters
        self._settings: set[DeviceSymbol] = (
            set()
        )  # read by key where a test has shown them to be dictionaries
        self._indices: set[DeviceSymbol] = set()  # of unknown type, and used to index something else
        self._combined: set[DeviceSymbol] = set()
        self._asked_for_device: defaultdict[nodes.Function, set[DeviceSymbol]] = defaultdict(set)
        self._host_side: set[nodes.Function] = set()
        self._host_modules: set[str] = set()  # classes whose instances serve as transforms
        # What held at each of the file's calls of a function.
        self._called_for_data: defaultdict[nodes.Function, set[bool]] = defaultdict(set)
        self._passed: defaultdict[tuple[nodes.Function, str], set[DeviceKind]] = defaultdict(set)
        # For each called function, the entries that reach it other than through a constructor.
        self._later_callers: dict[nodes.Function | None, set[nodes.Function | None]] = {}

    def kind_of(self, symbol: DeviceSymbol) -> SymbolKind | None:
        """What the device turns out to follow; `None` if the file keeps it on the host."""
        function, kind = symbol.function, symbol.kind
        if symbol in self.read_on_host and not (kind is SymbolKind.INPUT and self.is_main_input(symbol)):
            return None
        if function and (function in self._host_side or self._called_for_data.get(function) == {True}):
            return None
        if kind is SymbolKind.MODULE and symbol.name in self._host_modules:
            return None
        return self._kind_of_argument(symbol, function) if kind is SymbolKind.ARGUMENT and function else kind

    def _kind_of_argument(self, symbol: DeviceSymbol, function: nodes.Function) -> SymbolKind | None:
        asked, passed = self._asked_for_device[function], self._passed[function, symbol.name]
        if passed == {DeviceKind.HOST} and (not asked or self._has_only_callers_here(function)):
            return None
        if is_private(function) and not asked and passed and passed <= {DeviceKind.HOST, DeviceKind.UNKNOWN}:
            return None
        if asked and self.is_unused_option(symbol):
            return None  # the function takes its device from elsewhere
        return SymbolKind.CHOSEN if asked else SymbolKind.ARGUMENT

    def _has_only_callers_here(self, function: nodes.Function) -> bool:
        """So has a private function; and one of an application that no other file refers to."""
        index, path, name = self.vm.index, self.vm.facts.path, function.definition
        if is_private(function) or not name:
            return is_private(function)
        callers = index.callers(path, name)
        is_local = all(one.symbol.path == path and one.calls for one in callers)
        return is_local and not index.reached(path, name).in_library

    def is_meant_for_host(self, symbol: DeviceSymbol) -> bool:
        """Whether a parameter goes to host code; or another does, in a function that minds no device."""
        function, given = symbol.function, self._given_to_host_code
        if function is None or symbol in given:
            return function is not None
        is_plain = symbol.kind is SymbolKind.ARGUMENT and not self._asked_for_device[function]
        return is_plain and any(one.function is function for one in given)

    def is_sent_as_host_data(self, symbol: DeviceSymbol) -> bool:
        """Whether RPC is given tensors from there, which it refuses from a GPU that is not mapped."""
        maps = table("libraries")["remote_calls"]["device_maps"]
        return symbol in self._sent and not self.vm.index.users_anywhere(maps)

    def is_often_host_data(self, symbol: DeviceSymbol) -> bool:
        """Whether an argument is a dictionary of settings, or indices that SciPy may have matched."""
        if symbol.kind is not SymbolKind.ARGUMENT:
            return False
        return symbol in self._settings or (
            symbol in self._indices and bool(self.vm.index.users_anywhere(".linear_sum_assignment"))
        )

    def is_unused_option(self, symbol: DeviceSymbol) -> bool:
        """Whether a later, optional parameter is never asked for its device, and meets no other."""
        function = symbol.function
        if function is None or symbol in self._asked_for_device[function] or symbol in self._combined:
            return False
        return any(one.name == symbol.name and one.default for one in function.parameters[2:])

    def runs_only_in_setup(self, function: nodes.Function | None, below: int = 0) -> bool:
        """Whether all the file's calls of a function come from constructors, before a module is moved."""
        if function not in self._later_callers or below > _DEEPEST_SETUP:
            return False
        return all(self.runs_only_in_setup(caller, below + 1) for caller in self._later_callers[function])

    def is_main_input(self, symbol: DeviceSymbol) -> bool:
        """Whether a parameter of `forward` is its first, or is computed with something else on the device.

        Others, such as lengths or a dictionary of options, are often meant to be on the host.
        """
        parameters = symbol.function.parameters if symbol.function else []
        if any(parameter.name == symbol.name for parameter in parameters[:2]):
            return True
        written = (one.annotation for one in parameters if one.name == symbol.name and one.annotation)
        is_dictionary = any(
            nodes.path_of(part).endswith(("Dict", "dict"))
            for part in nodes.walk([*written])
            if isinstance(part, nodes.Name | nodes.Attribute)
        )
        return symbol in self._combined and not is_dictionary

    def learnt(self) -> Usage:
        return Usage({one for asked in self._asked_for_device.values() for one in asked}, self._combined)

    def absorb(self, usage: Usage, symbols: dict[DeviceSymbol, DeviceSymbol]) -> None:
        """Takes in what a summarised call did with the stand-ins for some symbols."""
        for stand_in, symbol in symbols.items():
            if stand_in in usage.asked_for_device and symbol.function:
                self._asked_for_device[symbol.function].add(symbol)
            if stand_in in usage.combined:
                self._combined.add(symbol)

    def entry_started(self, entry: Entry) -> None:
        self.entry = entry
        held = entry.instance.attributes.values() if entry.instance else ()
        if any(
            (isinstance(one, Instance) and one.is_module) or (isinstance(one, Tensor) and one.registered)
            for one in held
        ):
            self.stateful.add(entry.node)

    def operated(self, operation: Operation) -> None:
        if operation.kind == "layer" or (len(operation.inputs) > 1 and operation.kind == "compute"):
            symbols = {tensor.device.symbol for tensor in operation.inputs if tensor.device.symbol}
            if len(symbols) > 1 or operation.kind == "layer":
                self._combined |= symbols
        elif operation.kind == "read" and not operation.call.name.endswith("__") and not self.vm.guards:
            self._give_to_host_code([*operation.inputs])

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        owner = operands[0] if operator == "[]" else None
        if isinstance(owner, External) and _is_host_library(owner.name):
            self._give_to_host_code(leaves(operands[1]))
        elif isinstance(owner, Opaque) and owner.device.symbol and _is_text(operands[1]):
            self.holders.add(owner.device.symbol)
        elif isinstance(owner, Opaque):
            given = (one.device.symbol for one in leaves(operands[1]) if isinstance(one, Opaque))
            self._indices.update(one for one in given if one and one != owner.device.symbol)
        if isinstance(owner, Tensor | Opaque) and (symbol := owner.device.symbol) and _is_text(operands[1]):
            tests = (test for test, holds in self.vm.tests_passed() if holds)
            self._settings.update(symbol for test in tests if _is_dictionary_test(test, symbol))
        return result

    def _give_to_host_code(self, values: list[Value]) -> None:
        # An attribute of a value of unknown type may well be its shape.
        given = (one for one in values if isinstance(one, Tensor) or (type(one) is Opaque and not one.owner))
        self._given_to_host_code.update(one.device.symbol for one in given if one.device.symbol)

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if isinstance(owner, (Tensor, Opaque)) and (symbol := owner.device.symbol) and symbol.function:
            if name in ("device", "is_cuda"):
                self._asked_for_device[symbol.function].add(symbol)
            elif not knowledge.is_tensor_attribute(name):
                self.holders.add(symbol)
        return result

    def function_entered(self, function: Function, call: Call) -> None:
        if call.node and function.scope.path == self.vm.facts.path:
            frame = self.vm.frame
            for name, value in frame.scope.cells.items():
                placed = [one.device.where for one in leaves(value) if isinstance(one, Tensor | Opaque)]
                self._passed[function.node, name].update(placed or [DeviceKind.UNKNOWN])
            self._called_for_data[function.node].add(frame.in_loader)
            callers = self._later_callers.setdefault(function.node, set())
            if not frame.in_setup:
                callers.add(self.entry.node)

    def called(self, call: Call, result: Value) -> Value:
        if self.vm.frame.in_setup and call.name.endswith(".apply"):  # an initialiser, before any move
            self._host_side.update(one.node for one in call.arguments if isinstance(one, Function))
        return result

    def escaped(self, call: Call) -> None:
        if _is_host_library(call.name):
            self._give_to_host_code(call.values())
        if call.name in knowledge.names("libraries", "remote_calls", "names"):
            sent = (one for one in call.leaves() if isinstance(one, Tensor | Opaque))
            self._sent.update(one.device.symbol for one in sent if one.device.symbol)
        keywords = knowledge.names("libraries", "host_callbacks", "keywords")
        callbacks = [value for name, value in call.keywords.items() if name in keywords]
        if call.name in knowledge.names("libraries", "host_callbacks", "calls"):
            callbacks += call.arguments
        for callback in (leaf for value in callbacks for leaf in leaves(value)):
            target = callback.callee if isinstance(callback, Partial) else callback
            if isinstance(target, Instance):
                if target.of and not modules.device_of(target).is_accelerator:
                    self._host_modules.add(target.of.node.name)
                members = (classes.member_of(self.vm, target.of, name) for name in ("forward", "__call__"))
                target = next(filter(None, members), target)
            if isinstance(target, Function):
                self._host_side.add(target.node)
