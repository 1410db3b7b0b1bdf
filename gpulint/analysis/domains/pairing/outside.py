"""Whether other files can get at what this one keeps, judged by their text."""

from __future__ import annotations

import re

from gpulint.analysis.domains.pairing.tree import Tree
from gpulint.analysis.facts import Facts
from gpulint.source.python import imports, nodes

_PLAIN_BASES = ("Module", "object", "ABC", "Struct", "Thread", "Function")


def reads(
    facts: Facts, tree: Tree, attribute: nodes.Attribute | nodes.Name, only_importers: bool = False
) -> bool:
    """Another class's attribute of the same name is its own, unless one class inherits from the other."""
    name = attribute.name
    definitions = (one for one in tree.named(name, nodes.Expression) if tree.binder(one))
    owners = {owner for one in definitions if (owner := _owner(tree, one))}
    if any(_is_offered(facts, name, owner) for owner in owners):
        return True
    if not owners:
        relatives = rf"self\.{name}\b|(?m:^){name}\b"  # it may be a module's
    elif all(map(stands_alone, owners)):
        relatives = rf"class \w+\([^)]*\b(?:{'|'.join(sorted(one.name for one in owners))})\b"
    else:
        relatives = rf"self\.{name}\b"
    pattern = re.compile(rf"""(?<!self)\.{name}\b(?!\(| = )|attr\([^()]*["']{name}["']|{relatives}""")
    files = _importers(facts) if only_importers else facts.project.mentioning(rf"{name}\b", ".py")
    return any(
        pattern.search(facts.project.text_or_empty(file))
        for file in files
        if file != facts.path and not imports.is_test_file(file)
    )


def _is_offered(facts: Facts, name: str, owner: nodes.Class) -> bool:
    """Whether it is a public attribute of a mere record that goes to callers who are not in sight."""
    methods = (one for one in owner.body if isinstance(one, nodes.Function))
    is_record = all(one.name.startswith("__") for one in methods)
    return is_record and not name.startswith("_") and not _importers(facts)


def _owner(tree: Tree, target: nodes.Expression) -> nodes.Class | None:
    """The class that an assignment gives an attribute."""
    is_field = isinstance(target, nodes.Name) and not tree.enclosing(target, nodes.Function)
    is_own = isinstance(target, nodes.Attribute) and nodes.path_of(target.owner) == "self"
    return tree.enclosing(target, nodes.Class) if is_field or is_own else None


def stands_alone(owner: nodes.Class) -> bool:
    """Whether no base class knows of its attributes, or lays down its methods' parameters."""
    return all(nodes.path_of(base).endswith(_PLAIN_BASES) for base in owner.bases)


def overrides(facts: Facts, method: str) -> bool:
    return any(f"def {method}(" in facts.project.text_or_empty(file) for file in _importers(facts))


def names(facts: Facts, variable: str) -> bool:
    return any(variable in facts.project.text_or_empty(file) for file in _importers(facts))


def _importers(facts: Facts) -> tuple[str, ...]:
    return imports.importers(facts.project, facts.path, *facts.target.source_roots)
