"""What the switches are set to, and what is wrong with how they are set."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import field
from typing import NamedTuple

from gpulint.analysis.frozen import frozen
from gpulint.source.text import Span


class Predicate(NamedTuple):
    """Something that the program tests and the source does not decide."""

    subject: Hashable
    equals: Hashable = None  # the constant that the subject is compared with, in a tuple
    usually: bool | None = None  # the answer when options are left at their defaults


Conditions = frozenset[tuple[Predicate, bool]]


@frozen
class Setting:
    """The value of a switch, and what gave it that."""

    on: bool | None  # `None`: set, but to a value that is not known
    span: Span | None = None  # `None`: PyTorch's default
    spelling: str = ""  # the switch as written, or the library that sets it
    by_library: bool = False
    literal: Span | None = None  # a `True` or `False` that is assigned directly
    via: tuple[Span, ...] = ()
    when: Conditions = field(default=frozenset(), compare=False)
    guessed: bool = False  # only one of the values that an unknown option can have
    is_option: bool = False  # the value is an option's, or computed from one
    inherits: bool = False  # set to "none": off, unless a general setting says otherwise
    is_implied: bool = False  # by an import, or by an argument that was left out
    in_parent: bool = False  # made before the present process was spawned, and so lost
    undoes: Setting | None = field(default=None, compare=False)  # the opposite setting that it replaced
    missed_by: Setting | None = None  # of a default: a setting that was meant to turn it off


@frozen
class Misspelt:
    span: Span
    written: str
    meant: str
    raises: bool
    via: tuple[Span, ...]


@frozen
class BadValue:
    span: Span
    spelling: str
    given: str
    allowed: tuple[str, ...]
    via: tuple[Span, ...]


@frozen
class NoEffect:
    """A statement that looks as if it set a switch."""

    span: Span
    kind: str  # "compared", "replaced", "not entered" or "too new"
    spelling: str
    via: tuple[Span, ...]


@frozen
class DisablesCudnn:
    """`cudnn.flags` sets another flag and leaves `enabled` out."""

    span: Span
    flag: str
    insertion: int
    via: tuple[Span, ...]


@frozen
class RaisingRead:
    """The old API is read while it disagrees with the new one."""

    span: Span
    spelling: str
    cause: Setting
    via: tuple[Span, ...]


@frozen
class BothOn:
    benchmark: Setting
    determinism: Setting


@frozen
class SetOnImport:
    span: Span  # the statement of the top level, or the call there
    write: Span
    spelling: str
    importer: Span | None
