"""Tells from text alone whether a file, or what it uses of its imports, has to do with a topic."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from gpulint.analysis.facts import Facts
from gpulint.source.project import Project
from gpulint.source.python import imports

_DEEPEST = 3
_MOST_IMPORTS = 24  # a module with more is an index of a whole library, and is not looked through
_WORTH_KEEPING = 20_000  # characters; a shorter module is searched as fast as its entry is loaded
_BLOCK_START = re.compile(r"\n(?=[A-Za-z_])")
_METHOD_START = re.compile(r"\n(?:\t| {2,4})(?:async )?def +(?=\w+\()")
_IMPLICIT = re.compile(r"__\w+__|forward|backward")  # called without being named
_ON_SELF = re.compile(r"(?:self|cls|super\(\))\.(\w+)")
_DOCSTRING = re.compile(r':\n\s+r?"""[^"]*(?:"(?!"")[^"]*)*"""')
_FROM_IMPORT = re.compile(r"from [\w.]+ import (?:\([^)]*\)|.*)")
_DEFINED = re.compile(r"(?:async +)?(?:def|class) +(\w+)")
_BOUND = re.compile(r"\b(?:def|class|import|as) +(\w+)|^ *(\w+) *(?::[^=\n]+)?=", re.MULTILINE)


def mentions(text: str, words: str) -> bool:
    return any(word in text for word in words.split())


def concerns(facts: Facts, words: str) -> bool:
    """Whether the checked file has one of the words, or names an imported definition that leads to one."""
    project, roots = facts.project, facts.target.source_roots
    if project.derived(_file_mentions, facts.path, words):
        return True
    text = project.text_or_empty(facts.path)
    files = project.derived(imports.imported_files, facts.path, *roots)
    return any(_uses(text, _offered(project, file, words, "1", *roots)) for file in files)


def importer_texts(facts: Facts) -> Iterator[str]:
    files = imports.importers(facts.project, facts.path, *facts.target.source_roots)
    return (facts.project.text_or_empty(file) for file in files)


def importers_mention(facts: Facts, words: str, beside: str = "") -> bool:
    """With `beside`, only those that have that text too."""
    return any(beside in text and mentions(text, words) for text in importer_texts(facts))


def importers_read(facts: Facts, attribute: str, on_self: bool = True) -> bool:
    """Whether an importer names an attribute; without `on_self`, one of another object."""
    pattern = re.compile(("" if on_self else "(?<!self)") + rf"\.{re.escape(attribute)}\b(?!\()")
    return any(map(pattern.search, importer_texts(facts)))


def blocks_in_importers(facts: Facts, name: str) -> list[str]:
    """The importers' top-level statements that name something, leaving out imports for their own use."""
    found = []
    for file in imports.importers(facts.project, facts.path, *facts.target.source_roots):
        blocks = _BLOCK_START.split(facts.project.text_or_empty(file))
        offers = file.endswith("__init__.py")
        found += [one for one in blocks if _names(one, name) and (offers or not one.startswith("from "))]
    return found


def _file_mentions(project: Project, path: str, words: str) -> bool:
    return mentions(project.text_or_empty(path), words)


def _uses(text: str, names: Iterable[str]) -> bool:
    return any(all(_names(text, part) for part in name.split(".")) for name in names)


def _names(text: str, name: str) -> bool:
    """Other than in a comment or a docstring's example."""
    for match in re.finditer(rf"{name}\b(?<!\w{name})", text) if name in text else ():
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        if not line.lstrip().startswith(("#", ">>>")):
            return True
    return False


def _offered(project: Project, path: str, *arguments: str) -> list[str]:
    ask = project.kept if len(project.text_or_empty(path)) > _WORTH_KEEPING else project.derived
    return ask(_leading_to, path, *arguments)


def _leading_to(project: Project, path: str, words: str, depth: str, *roots: str) -> list[str]:
    """The names that a module offers whose code has one of the words, or uses another such name.

    "Holder.method" stands for a class, or what makes one, that matters only to those who use that method.
    """
    text, names = project.text_or_empty(path), set[str]()
    files = project.derived(imports.imported_files, path, *roots) if int(depth) < _DEEPEST else ()
    for file in files if len(files) <= _MOST_IMPORTS else ():
        offered = _offered(project, file, words, str(int(depth) + 1), *roots)
        names |= {name for name in offered if name.partition(".")[0] in text or "import *" in text}
    has_word = project.derived(_file_mentions, path, words)
    if names or has_word:
        code = _FROM_IMPORT.sub(lambda found: found[0] * mentions(found[0], words), _DOCSTRING.sub(":", text))
        for block in _BLOCK_START.split(code) * 2:  # twice, for what is used above its definition
            names |= _offered_by(block, words, names)
    return sorted(names)


def _offered_by(block: str, words: str, names: set[str]) -> set[str]:
    """What one top-level statement adds to `names`."""
    named = {one for one in names if one.partition(".")[0] in block}
    has_word = mentions(block, words)
    if not named and not has_word:
        return set()
    defined = _DEFINED.match(block)
    bound = {defined[1]} if defined else {first or second for first, second in _BOUND.findall(block)}
    methods = {name.partition(".")[2] for name in named if "." in name}
    if block.startswith("class "):
        head, *bodies = _METHOD_START.split(block)
        leading = [body for body in bodies if mentions(body, words) or _uses(body, named)]
        for _ in range(_DEEPEST):
            methods |= {body.partition("(")[0] for body in leading}
            leading = [body for body in bodies if not methods.isdisjoint(_ON_SELF.findall(body))]
        is_whole = mentions(head, words) or _uses(head, named) or any(map(_IMPLICIT.fullmatch, methods))
    else:
        is_whole = has_word or _uses(block, named)
    return bound if is_whole else {f"{name}.{method}" for name in bound for method in methods}
