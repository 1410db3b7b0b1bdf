"""Puts a Hydra configuration together from its defaults lists, and resolves OmegaConf's references."""

from __future__ import annotations

import os
import re
from functools import reduce

from gpulint.source.configuration import yaml_files
from gpulint.source.configuration.tree import ConfigurationError, Entry, check_size, overlaid
from gpulint.source.project import Project
from gpulint.source.text import Span

_MOST_FILES = 200
_MOST_HOPS = 8
_HEADER = re.compile(r"(?:[ \t]*(?:#.*)?\n)*?[ \t]*#\s*@package[ \t]+(\S+)")  # Hydra acts on this comment
_REFERENCE = re.compile(r"\$\{(\.*)([\w.-]+)\}")
Keys = tuple[str, ...]


def compose(project: Project, folder: str, name: str, asked_at: Span) -> Entry:
    """Raises `ConfigurationError`."""
    composer = _Composer(project, folder)
    layers = composer.layers(name, (), None, asked_at)
    if composer.overrides:  # they stand after the choices that they replace
        layers = composer.layers(name, (), None, asked_at)
    return resolved(reduce(overlaid, layers))


class _Composer:
    def __init__(self, project: Project, folder: str) -> None:
        self._project, self._folder, self._count = project, folder, 0
        self.overrides: dict[str, Entry] = {}

    def layers(self, name: str, package: Keys, asked: Keys | None, asked_at: Span) -> list[Entry]:
        """Those of one file, each nested under its package. `asked` is one that a defaults list chose."""
        path = self._path(name)
        self._count += 1
        if not self._project.is_file(path) or self._count > _MOST_FILES:
            is_endless = self._count > _MOST_FILES
            raise ConfigurationError(
                asked_at, "its defaults have no end" if is_endless else f"{name} is missing"
            )
        file = yaml_files.read(self._project, path)
        header = _HEADER.match(self._project.text(path).text)
        if asked is not None:
            package = asked
        elif header and header[1] != "_group_":
            package = _package((), header[1])
        own = Entry(file.span, {key: one for key, one in file.keys.items() if key != "defaults"})
        for key in reversed(package):
            own = Entry(file.span, {key: own})
        defaults = file.keys["defaults"].members if "defaults" in file.keys else []
        found = []
        for default in defaults:
            is_self = default.content == "_self_"
            found += [own] if is_self else self._chosen(default, name.rpartition("/")[0], package)
        return found if any(one is own for one in found) else [*found, own]

    def _chosen(self, default: Entry, parent: str, package: Keys) -> list[Entry]:
        overrides = self.overrides if default.keys else {}  # a file that is named outright is no choice
        if isinstance(default.content, str):
            name, at, moved = default.content.partition("@")
            group, _, file = name.rpartition("/")
            default = Entry(
                default.span, {(group or "/" * ("/" in name)) + at + moved: Entry(default.span, file)}
            )
        found = []
        for key, choice in default.keys.items():
            *words, target = key.split() or [""]
            group, at, moved = target.partition("@")
            folder = "/".join(filter(None, [parent * (not group.startswith("/")), group.strip("/")]))
            if "override" in words:
                self.overrides[folder + at + moved] = choice
                continue
            inner = (*package, *filter(None, group.split("/")))
            for option in overrides.get(folder + at + moved, choice).members:
                name = f"{folder}/{option.content}".lstrip("/")
                # What has no file may be one of Hydra's own, or a class in its store.
                if isinstance(option.content, str) and self._project.is_file(self._path(name)):
                    found += self.layers(name, inner, _package(package, moved) if at else None, option.span)
        return found

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._folder, name.removesuffix(".yaml") + ".yaml"))


def _package(parent: Keys, written: str) -> Keys:
    keys = [key for key in written.split(".") if key not in ("", "_here_")]
    return tuple(keys[1:]) if keys[:1] == ["_global_"] else (*parent, *keys)


def resolved(root: Entry) -> Entry:
    """A value that is one reference is what it refers to. Any other use of `${` is not known."""

    def followed(entry: Entry, keys: Keys) -> Entry:
        for _ in range(_MOST_HOPS):
            text = entry.content
            if not isinstance(text, str) or ("${" not in text and text != "???"):
                return entry
            if not (match := _REFERENCE.fullmatch(text)):
                break
            keys = (*(keys[: -len(match[1])] if match[1] else ()), *match[2].split("."))
            entry = reduce(lambda one, key: one.keys.get(key, Entry(one.span, ...)), keys, root)
        return Entry(entry.span, ...)

    def walked(entry: Entry, keys: Keys, follows: bool) -> Entry:
        if isinstance(entry.content, dict):
            return Entry(
                entry.span, {key: walked(one, (*keys, key), follows) for key, one in entry.keys.items()}
            )
        if isinstance(entry.content, list):
            return Entry(entry.span, [walked(one, (*keys, ""), follows) for one in entry.content])
        target = followed(entry, keys)
        if not isinstance(target.content, dict | list):
            return target
        # A section that is referred to leads to no further one, so no cycle can arise.
        if follows and id(target) not in sections:
            sections[id(target)] = walked(target, (), False)
        return sections[id(target)] if follows else Entry(entry.span, ...)

    sections: dict[int, Entry] = {}
    check_size(root)
    result = walked(root, (), True)
    check_size(result)
    return result
