"""A project's native files: which of them use a name, what each includes, and each one parsed."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from functools import cache, cached_property
from itertools import takewhile

from gpulint.knowledge import table
from gpulint.source.native.directives import Directives, Macro, read_directives
from gpulint.source.native.macros import expand
from gpulint.source.native.nodes import words_in
from gpulint.source.native.unit import Unit
from gpulint.source.project import Project
from gpulint.source.text import NATIVE_SUFFIXES

MAX_CHARACTERS = 2_000_000
MAX_HEADERS = 200  # for one file, the most directly included first
_MOST_USERS = 50
_EXPORTS = re.compile(r'PYBIND11_MODULE|TORCH_LIBRARY|[.>]\s*(?:def|impl)\(\s*"|extern\s*"C"|<<<')
_DEFINE = re.compile(r"#[ \t]*define[ \t]+(\w+)((?:.*\\\n)*.*)")
_PASTED_PREFIX = re.compile(r"\b(\w{4,})\s*##")


class Codebase:
    """Reads every native file at once, so whatever is worked out from it rests on recorded queries."""

    def __init__(self, project: Project) -> None:
        self.texts: dict[str, str] = {}
        self._by_file_name: defaultdict[str, list[str]] = defaultdict(list)
        self._directives: dict[str, Directives] = {}
        self._included: dict[str, list[str]] = {}
        self._units: dict[str, Unit] = {}
        self.parsed_characters = 0  # of the units that are kept
        self.using = cache(self._using)
        for path, text in project.texts(*NATIVE_SUFFIXES).items():
            if len(text) <= MAX_CHARACTERS:
                self.texts[path] = text
                self._by_file_name[os.path.basename(path)].append(path)

    def unit(self, path: str) -> Unit:
        if path not in self._units:
            self._units[path] = self._parse(path, self.texts[path], self.directives(path))
            self.parsed_characters += len(self.texts[path])
        return self._units[path]

    def forget_units(self) -> None:
        self._units, self.parsed_characters = {}, 0

    def exporting(self, name: str) -> list[Unit]:
        """The files that may offer a function to Python. For a common word, only those that offer some."""
        paths = self.using(name)
        is_common = len(paths) > _MOST_USERS
        return [self.unit(path) for path in paths if not is_common or _EXPORTS.search(self.texts[path])]

    def outside_unit(self, path: str, text: str) -> Unit:
        """Parses text that is not one of the project's native files, though it may include them."""
        return self._parse(path, text, read_directives(path, text))

    def directives(self, path: str) -> Directives:
        if path not in self._directives:
            self._directives[path] = read_directives(path, self.texts[path])
        return self._directives[path]

    def _using(self, name: str) -> dict[str, None]:
        """The files, in order, in which a name may appear once macros are expanded."""
        in_macros, prefixes = self._macro_words
        names = [name, *(macro for end in range(len(name)) for macro in prefixes.get(name[:end], ()))]
        seen = set(names)
        for each in names:
            holders = set(in_macros.get(each, ())) - seen
            names += holders
            seen |= holders
        return dict.fromkeys(sorted({path for each in names for path in self._index.get(each, ())}))

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path, text in self.texts.items():
            for word in set(words_in(text)):
                index[word].append(path)
        return index

    @cached_property
    def _macro_words(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The macros whose bodies hold each word, and the prefixes from which macros paste names."""
        holders = defaultdict(list)
        prefixes = defaultdict(list)
        for text in self.texts.values():
            for macro, body in _DEFINE.findall(text):
                for word in set(words_in(body)):
                    holders[word].append(macro)
                for prefix in _PASTED_PREFIX.findall(body) if "##" in body else ():
                    prefixes[prefix].append(macro)
        return holders, prefixes

    def _parse(self, path: str, text: str, own: Directives) -> Unit:
        headers = self._resolve(path, own)
        seen = {path, *headers}
        for header in headers:
            if header not in self._included:
                self._included[header] = self._resolve(header, self.directives(header))
            room = max(0, MAX_HEADERS - len(headers))
            headers += [found for found in self._included[header] if found not in seen][:room]
            seen.update(self._included[header])
        settings = table("native")["preprocessor"]
        inherited: dict[str, Macro] = {}
        for source in *map(self.directives, reversed(headers)), self._library_macros:
            for name, history in source.macros.items():
                if history and (macro := history[-1][1]):
                    inherited[name] = macro
        return Unit(
            path, text, expand(path, own, inherited, frozenset(settings["never-expanded"])), tuple(headers)
        )

    @cached_property
    def _library_macros(self) -> Directives:
        return read_directives("", table("native")["preprocessor"]["macros"])

    def _resolve(self, path: str, own: Directives) -> list[str]:
        """With no include path to go by, an include is the nearest file whose path ends like it."""
        found: dict[str, None] = {}
        for include in own.includes:
            beside = os.path.normpath(os.path.join(os.path.dirname(path), include))
            ending = os.sep + os.path.normpath(include).lstrip("." + os.sep)
            alike = [
                other
                for other in self._by_file_name.get(os.path.basename(include), ())
                if other.endswith(ending)
            ]
            if beside in self.texts:
                found[beside] = None
            elif alike:
                found[max(alike, key=lambda other: nearness(path, other))] = None
        return [header for header in found if header != path]


def nearness(path: str, other: str) -> int:
    """How many folders two files have in common."""
    pairs = zip(path.split(os.sep)[:-1], other.split(os.sep)[:-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
