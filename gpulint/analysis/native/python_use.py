"""How a project's Python uses its native code: not at all, only in backward passes, or on a chosen device."""

from __future__ import annotations

import os
import re

from gpulint.analysis.facts import Facts
from gpulint.analysis.native.events import Export, NativeEvent, UnguardedWork
from gpulint.index import Index, Role, Symbol
from gpulint.knowledge import table
from gpulint.source.project import Project
from gpulint.source.text import HEADER_SUFFIXES, NATIVE_SUFFIXES


def is_harmless(facts: Facts, event: NativeEvent) -> bool:
    """Whether the fault is in dead code, or is a missing guard for which Python makes up."""
    index, path = facts.index, event.at.use.path
    if facts.project.derived(_is_never_included, path) and not index.naming_file(os.path.basename(path)):
        return True
    if not event.exports or any(_may_be_built_for_getattr(index, export) for export in event.exports):
        return False
    if all(_is_dead(index, export) for export in event.exports):
        return True
    if not isinstance(event, UnguardedWork) or event.cause == "fixed":
        return False
    # The engine runs a node on the thread of its gradients' device, with that device selected.
    users = [user for export in event.exports for user in _users(index, export, export.name) if user.name]
    is_backward = all(_is_autograd_backward(index, user) for user in users)
    return bool(users) and (
        is_backward or (event.cause == "missing" and _has_a_gpu_per_process(index, users))
    )


def _has_a_gpu_per_process(index: Index, users: list[Symbol]) -> bool:
    """Whether the project selects each process's device. A library's example says nothing of its users."""
    setters = [
        one for one in index.users_anywhere("torch.cuda.set_device") if index.role(one.path) is not Role.TEST
    ]
    if any(index.reached(*one).in_library for one in users):
        setters = [one for one in setters if index.reached(*one).in_library]
    spreads = ".DataParallel device_map="
    return (
        bool(setters)
        and bool(index.users_anywhere(".init_process_group"))
        and not any(index.role(one.path) is not Role.TEST for one in index.users_anywhere(spreads))
    )


def is_called_under_guard(index: Index, event: UnguardedWork) -> bool:
    """Whether a Python function that uses the entry point, or its caller in that file, selects a device."""
    files = _holders(index, event.exports[0]) if event.exports else ()
    for user in (one for name in event.python_names for one in index.takers(name, *files) if one.name):
        guards = index.users(user.path, table("native")["python"]["selects-device"])
        if user.name in guards:
            return True
        callers = (one.symbol for one in index.callers(*user)) if guards else ()
        if any(one.path == user.path and one.name in guards for one in callers):
            return True
    return False


def _users(index: Index, export: Export, name: str) -> list[Symbol]:
    if export.namespace:
        return index.operator_takers(export.namespace, name)
    return index.takers(name, *_holders(index, export))


def _holders(index: Index, export: Export) -> tuple[str, ...]:
    """The only files that can reach an extension which one file both builds and wraps; else empty.

    Elsewhere, `x.scatter` or `loss.backward` is then something else.
    """
    builders = index.naming_file(os.path.basename(export.path))
    if (
        export.namespace
        or len(builders) != 1
        or not index.users(builders[0], "torch.utils.cpp_extension.load*")
    ):
        return ()
    is_wrapped = any(index.takers(name, *builders) for name in export.siblings)
    return (*builders, *index.importers(builders[0])) if is_wrapped else ()


def _is_dead(index: Index, export: Export) -> bool:
    # The dispatcher calls operators, and Python's syntax calls special methods.
    if export.namespace or export.name.startswith("__") or _users(index, export, export.name):
        return False
    return any(user.name for name in export.siblings for user in _users(index, export, name))


def _may_be_built_for_getattr(index: Index, export: Export) -> bool:
    """Whether a file that uses the extension may put the name together for `getattr`."""
    name = export.name
    cuts = [at for at, letter in enumerate(name) if letter == "_"]
    pieces = [f'"{name[: at + 1]}{rest}' for at in cuts for rest in ("", "{*", "%*")]
    pieces += [f'"{field}{name[at:]}' for at in cuts for field in ("", "{}", "%s", "%d")]
    files = {user.path for sibling in export.siblings if cuts for user in _users(index, export, sibling)}
    return any(
        index.users(path, ".getattr") and index.users(path, " ".join(pieces)) for path in sorted(files)
    )


def _is_autograd_backward(index: Index, user: Symbol) -> bool:
    uses = [] if user.parent else index.callers(*user)
    if uses and all(one.passed_as == "register_autograd" and not one.calls for one in uses):
        return True
    bases = index.lineage(*user.parent)[1:] if user.parent and user.last_name == "backward" else ()
    return any(not base.path and base.name.endswith("Function") for base in bases)


def _is_never_included(project: Project, path: str) -> bool:
    """Of a header, in a project that has source files and Python too."""
    if not path.endswith(HEADER_SUFFIXES):
        return False
    name, texts = os.path.basename(path), project.texts(*NATIVE_SUFFIXES)
    included = re.compile(rf"""["</]{re.escape(name)}[">]""")
    return (
        not all(other.endswith(HEADER_SUFFIXES) for other in texts)
        and not any(name in text and included.search(text) for text in texts.values())
        and bool(project.files(".py"))
    )
