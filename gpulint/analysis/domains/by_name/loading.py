"""Finds the configuration files that a program reads."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gpulint.analysis.domains.by_name.sections import Section, is_section, value_of
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.facts import Unfollowed
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    OTHER_KEYS,
    Call,
    External,
    Function,
    Mapping,
    Value,
    literal,
    mapped,
)
from gpulint.findings import Obstacle
from gpulint.knowledge import torch as knowledge
from gpulint.source.configuration import hydra, python_files, yaml_files
from gpulint.source.configuration.tree import ConfigurationError, Entry, agreed
from gpulint.source.python import nodes
from gpulint.source.text import Span

_MOST_CANDIDATES = 100  # files, where the one that is read is not known
_listed = partial(knowledge.names, "libraries", "configuration")


def attempted(vm: Machine, read: Callable[[], Entry]) -> Entry | None:
    try:
        return read()
    except ConfigurationError as error:
        vm.facts.add(Unfollowed(error.span, Obstacle.CONFIGURATION, str(error)))
        return None


def candidates(vm: Machine, span: Span) -> list[Entry]:
    """The YAML files that a program may be given. One that cannot be read might have any value."""
    project = vm.project
    paths = [
        path
        for path in project.files(*yaml_files.SUFFIXES)
        if os.sep + "." not in os.sep + os.path.relpath(path, project.root)
    ]
    if len(paths) > _MOST_CANDIDATES:
        vm.facts.add(Unfollowed(span, Obstacle.CONFIGURATION, "it is not known which file is read"))
        return []
    files = [attempted(vm, partial(yaml_files.read, project, path)) for path in paths]
    return [] if None in files else [one for one in files if one and one.keys]


class Loading(Tracker):
    def called(self, call: Call, result: Value) -> Value:
        name, given = call.name, next(iter(call.values()), None)
        if given is None:
            return result
        if name in _listed("loaders"):
            return self._loaded(call, given) or result
        if name in _listed("wrappers") and isinstance(given, Mapping) and is_section(given):
            return mapped(given, lambda value: value)
        if name in _listed("mergers") and isinstance(given, Mapping) and is_section(given):
            for other in call.arguments[1:]:
                given = _merged(given, other) if isinstance(other, Mapping) else given
            return given
        return result

    def _loaded(self, call: Call, given: Value) -> Value | None:
        vm, written = self.vm, _path_in(given)
        if call.name.startswith("json.") and not (written or "").endswith(".json"):
            return None  # most of what is read as JSON is data
        if written is None:
            is_chosen = vm.is_script_run and not call.name.endswith(".fromfile") and _is_a_file(given, call)
            files = candidates(vm, call.span) if is_chosen else []
            entry = attempted(vm, partial(self._finished, call, agreed(files))) if files else None
            return entry and value_of(entry, is_open=len(files) > 1)
        folders = vm.project.root, os.path.dirname(vm.facts.path), os.path.dirname(call.span.path)
        paths = (os.path.normpath(os.path.join(folder, written.lstrip("/"))) for folder in folders)
        inside = os.path.join(vm.project.root, "")
        path = next((one for one in paths if one.startswith(inside) and vm.project.is_file(one)), None)
        if path is None:
            return None
        read = python_files.read if path.endswith(".py") else yaml_files.read
        if path.endswith(".json"):  # which YAML includes
            with suppress(ConfigurationError):
                settings = read(vm.project, path)
                return value_of(settings) if settings.keys else None
            return None
        entry = attempted(vm, lambda: self._finished(call, read(vm.project, path)))
        return entry and value_of(entry)

    def _finished(self, call: Call, entry: Entry) -> Entry:
        return hydra.resolved(entry) if call.name.startswith("omegaconf.") else entry

    def function_entered(self, function: Function, call: Call) -> None:
        """`hydra.main` supplies the first argument."""
        vm, node = self.vm, function.node
        if not node.decorators or not node.parameters or (call.node and call.values()):
            return
        for decorator, name in zip(node.decorators, decorators_of(vm, function), strict=True):
            if name == "hydra.main" and isinstance(decorator, nodes.Call):
                given = {
                    one.keyword or position: literal(vm.evaluate(one.value))
                    for position, one in enumerate(decorator.arguments)
                }
                folder, file = (
                    given.get("config_path", given.get(0, "")),
                    given.get("config_name", given.get(1)),
                )
                if file is None and str(folder).endswith(".yaml"):  # as before Hydra 1.0
                    folder, file = os.path.split(str(folder))
                if isinstance(folder, str) and isinstance(file, str):
                    folder = os.path.join(os.path.dirname(function.scope.path), folder)
                    if entry := attempted(
                        vm, partial(hydra.compose, vm.project, folder, file, vm.span(decorator))
                    ):
                        vm.frame.scope.cells[node.parameters[0].name] = value_of(entry)


def _path_in(value: Value | None) -> str | None:
    """The path behind a string, an open file, a `Path`, or the text that was read from one."""
    if isinstance(path := usual_value(value), str):
        return path
    made = value.made_by if isinstance(value, External) else None
    if made is None:
        return None
    if made.name in _listed("files"):
        parts = [_path_in(one) for one in made.arguments[: 1 if made.name.endswith("open") else None]]
        return os.path.join(*filter(None, parts)) if parts and all(parts) else None
    return (
        _path_in(made.receiver)
        if made.name.endswith((".read", ".read_text", ".open", ".__enter__"))
        else None
    )


def _is_a_file(value: Value, call: Call) -> bool:
    """PyYAML also takes text, such as one value from the command line."""
    return not call.name.startswith("yaml.") or (isinstance(value, External) and "open()" in value.name)


def _merged(base: Value | None, top: Value) -> Value:
    if not (isinstance(base, Mapping) and isinstance(top, Mapping)):
        return top
    shared = {
        key: _merged(base.cells.get(key), one) for key, one in top.cells.items() if key is not OTHER_KEYS
    }
    return Mapping(base.cells | top.cells | shared, notes=(Section(),))
