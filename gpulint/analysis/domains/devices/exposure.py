"""How good the evidence is that a device which follows something can be a GPU.

Much of it comes from elsewhere in the file, so it is weighed when the file has been analysed.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from functools import cached_property

from gpulint.analysis.domains import nearby
from gpulint.analysis.domains.devices import purpose
from gpulint.analysis.model import classes
from gpulint.analysis.model.bindings import is_main_guard
from gpulint.analysis.model.devices import Device, DeviceKind, DeviceSymbol, SymbolKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    Call,
    Class,
    Function,
    Instance,
    Opaque,
    Partial,
    Tensor,
    Value,
    leaves,
)
from gpulint.analysis.torch import modules
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.project import Project
from gpulint.source.python import imports, nodes
from gpulint.source.search import matches
from gpulint.source.text import Span
from gpulint.target import covers

_DEEPEST_SETUP = 3  # helpers below a constructor
_DATASET = re.compile(r"class \w+\([^)]*Dataset\b")
_SETS_DEFAULT = r"""set_default_device\((?!\s*(?:["']cpu|None))|set_default_tensor_type\([^)]*cuda"""


class Exposure(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.read_on_host: set[DeviceSymbol] = set()  # parameters that reach NumPy or the like
        self._combined: set[DeviceSymbol] = set()
        self._asked_for_device: set[DeviceSymbol] = set()
        self._host_side: set[nodes.Function] = set()
        self._host_modules: set[str] = set()  # classes whose instances serve as transforms
        # What held at each of the file's calls of a function.
        self._called_for_data: defaultdict[nodes.Function, set[bool]] = defaultdict(set)
        self._passed: defaultdict[tuple[nodes.Function, str], set[DeviceKind]] = defaultdict(set)
        # For each called function, the entries that reach it other than through a constructor.
        self._later_callers: dict[nodes.Function | None, set[nodes.Function | None]] = {}
        self._entry: nodes.Function | None = None
        self._owners: dict[nodes.Function, Class | None] = {}

    def strength(self, device: Device) -> int:
        """`Device.strength`, corrected by all that the file shows. Call it from `finished`."""
        symbol = device.symbol
        if self._is_declared_host_only:
            return 0
        if device.where is DeviceKind.GPU or symbol is None:
            return device.strength
        is_meant_for_host = symbol in self.read_on_host and not (
            symbol.kind is SymbolKind.INPUT and self.is_main_input(symbol)
        )
        if is_meant_for_host or self._is_host_only_script:
            return 0
        if symbol.function and self._runs_on_host(symbol.function):
            return 0
        if symbol.kind is SymbolKind.MODULE and symbol.name in self._host_modules:
            return 0
        if symbol.kind is SymbolKind.ARGUMENT and symbol.function:
            return self._argument_strength(symbol, symbol.function)
        return symbol.kind

    def _argument_strength(self, symbol: DeviceSymbol, function: nodes.Function) -> int:
        is_aware = any(one.function is function for one in self._asked_for_device)
        is_private = purpose.is_private(function)
        passed = self._passed.get((function, symbol.name), set())
        if passed == {DeviceKind.HOST} and (is_private or not is_aware):
            return 0
        if is_private and not is_aware and passed and passed <= {DeviceKind.HOST, DeviceKind.UNKNOWN}:
            return 0
        # The function takes its device from elsewhere, and this option never meets what is there.
        is_optional = any(one.name == symbol.name and one.default for one in function.parameters[2:])
        if is_aware and is_optional and symbol not in self._asked_for_device | self._combined:
            return 0
        return SymbolKind.CHOSEN if is_aware else SymbolKind.ARGUMENT

    def is_doubtful(self, device: Device, entry: nodes.Function | None) -> bool:
        """Whether the code probably never gets the GPU that it could be given."""
        if device.where is DeviceKind.GPU:
            return False
        facts = self.vm.facts
        return purpose.is_data_code(facts) or (entry is not None and self._is_unused(entry))

    def _is_unused(self, function: nodes.Function) -> bool:
        owner = self._owners.get(function)
        bases = classes.external_bases(self.vm, owner) if owner else ()
        may_be_a_hook = any(base != "torch.nn.Module" for base in bases)
        return not may_be_a_hook and purpose.is_unused(self.vm.facts, function)

    def is_plain_method(self, function: nodes.Function | None) -> bool:
        """Whether a function is a private method, or belongs to a class that is no module."""
        owner = self._owners.get(function) if function else None
        return bool(
            function and owner and (purpose.is_private(function) or not classes.is_module(self.vm, owner))
        )

    def runs_only_in_setup(self, function: nodes.Function | None, below: int = 0) -> bool:
        """Whether all the file's calls of a function come from constructors, before a module is moved."""
        if function not in self._later_callers or below > _DEEPEST_SETUP:
            return False
        return all(self.runs_only_in_setup(caller, below + 1) for caller in self._later_callers[function])

    @cached_property
    def default_device_is_set(self) -> bool:
        """Whether every program that uses the file makes a GPU the default device."""
        project, path, roots = self.vm.project, self.vm.facts.path, self.vm.facts.target.source_roots
        setters = set(project.mentioning(_SETS_DEFAULT, ".py"))
        if not setters:
            return False
        conftests = tuple(
            file.removesuffix("conftest.py") for file in setters if file.endswith(os.sep + "conftest.py")
        )
        return all(
            start.startswith(conftests)
            or not setters.isdisjoint(project.derived(imports.reachable, start, *roots))
            for start in imports.entry_points(project, path, *roots)
        )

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

    def operated(self, operation: Operation) -> None:
        if len(operation.inputs) > 1 and operation.kind == "compute":
            symbols = {tensor.device.symbol for tensor in operation.inputs if tensor.device.symbol}
            if len(symbols) > 1:
                self._combined |= symbols
        elif operation.kind == "layer":
            self._combined.update(tensor.device.symbol for tensor in operation.inputs if tensor.device.symbol)

    def entry_started(self, entry: Entry) -> None:
        self._entry = entry.function.node if entry.function else None
        if entry.function:
            self._owners[entry.function.node] = entry.function.owner

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if name in ("device", "is_cuda") and isinstance(owner, (Tensor, Opaque)):
            symbol = owner.device.symbol
            if symbol and symbol.function:
                self._asked_for_device.add(symbol)
        return result

    def function_entered(self, function: Function, call: Call) -> None:
        if call.node and function.scope.path == self.vm.facts.path:
            for name, value in self.vm.frame.scope.cells.items():
                placed = [one.device.where for one in leaves(value) if isinstance(one, Tensor | Opaque)]
                self._passed[function.node, name].update(placed or [DeviceKind.UNKNOWN])
            self._called_for_data[function.node].add(self.vm.frame.in_loader)
            callers = self._later_callers.setdefault(function.node, set())
            if not self.vm.frame.in_setup:
                callers.add(self._entry)

    def called(self, call: Call, result: Value) -> Value:
        if self.vm.frame.in_setup and call.name.endswith(".apply"):  # an initialiser, before any move
            self._host_side.update(one.node for one in call.arguments if isinstance(one, Function))
        return result

    def escaped(self, call: Call) -> None:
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

    def _runs_on_host(self, function: nodes.Function) -> bool:
        if function in self._host_side or self._called_for_data.get(function) == {True}:
            return True
        owner = self._owners.get(function)
        name = owner.node.name if owner and function.name in ("__call__", "forward") else function.name
        if any(name in passed for passed in self._callbacks_in_importers):
            return True
        users = nearby.blocks_in_importers(self.vm.facts, name) if owner is None else ()
        return (
            bool(users) and all(map(_DATASET.match, users)) and False not in self._called_for_data[function]
        )

    @cached_property
    def _callbacks_in_importers(self) -> list[frozenset[str]]:
        project, roots = self.vm.project, self.vm.facts.target.source_roots
        return [
            project.derived(_callback_names, file)
            for file in imports.importers(project, self.vm.facts.path, *roots)
        ]

    @cached_property
    def _is_declared_host_only(self) -> bool:
        declared = self.vm.facts.target.host_only_modules
        return bool(declared) and covers(declared, imports.dotted_name(self.vm.project, self.vm.facts.path))

    @cached_property
    def _is_host_only_script(self) -> bool:
        vm, path, roots = self.vm, self.vm.facts.path, self.vm.facts.target.source_roots
        is_script = any(
            is_main_guard(statement.test)
            if isinstance(statement, nodes.If)
            else isinstance(statement, _ACTIONS)
            for statement in vm.top_level.body
        )
        if (
            not is_script
            or vm.project.derived(_names_a_gpu, path)
            or imports.importers(vm.project, path, *roots)
        ):
            return False
        is_module_of_a_package = vm.project.is_file(os.path.join(os.path.dirname(path), "__init__.py"))
        files = () if is_module_of_a_package else vm.project.derived(imports.reachable, path, *roots)
        return not any(vm.project.derived(_names_a_gpu, file) for file in files)


_ACTIONS = (nodes.Evaluate, nodes.For, nodes.While)


def _names_a_gpu(project: Project, path: str) -> bool:
    return matches(table("libraries")["ways_onto_a_gpu"]["pattern"], project.text_or_empty(path))


def _callback_names(project: Project, path: str) -> frozenset[str]:
    """The names that a file passes as collate functions or transforms."""
    keywords = "|".join(table("libraries")["host_callbacks"]["keywords"].split())
    passed = re.findall(
        rf"\b(?:{keywords})\s*=\s*((?:[\w.]*partial\(\s*)?[\w.]+)|Compose\(\s*\[([^\]]*)",
        project.text_or_empty(path),
    )
    return frozenset(re.findall(r"\w+", " ".join(map(" ".join, passed))))
