"""How sure a finding is and what it costs, and how much of each a rule asks for."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class Evidence(IntEnum):
    """That the code meets a GPU in the way that the finding needs."""

    LATENT = 1  # it would, if a caller passed GPU tensors; none is known to
    CONTRACT = 2  # a module's step and a library's functions must serve whatever device they are given
    PROVED = 3  # an explicit GPU, stream or switch reaches it


class Rate(IntEnum):
    """How often code runs."""

    UNREACHED = 0  # no shipped program or public API leads to it
    ONCE = 1  # or only beside the main work, as validation is
    API = 2  # on each call of a function that a library exports
    LOOP = 3
    STEP = 4  # of training, or of a module


class Cost(NamedTuple):
    rate: Rate
    when: str = ""  # such as "every training step, from train.py:88"
    beside: str = ""  # what makes it count for little, such as a wait that cannot be avoided


class Grade(NamedTuple):
    evidence: Evidence = Evidence.PROVED
    assumption: str = ""  # what short of proof it rests on
    cost: Cost | None = None  # of what is only slow or untidy; an error has none

    @property
    def remark(self) -> str:
        """For the end of a message."""
        parts = (self.assumption, *(self.cost[1:] if self.cost else ()))
        return f" ({'; '.join(filter(None, parts))})" if any(parts) else ""


PROVED = Grade()


class Threshold(NamedTuple):
    """What is below it is shown only by `--strict`."""

    evidence: Evidence = Evidence.CONTRACT
    rate: Rate = Rate.ONCE

    def is_met_by(self, grade: Grade) -> bool:
        cost = grade.cost
        return grade.evidence >= self.evidence and (not cost or (cost.rate >= self.rate and not cost.beside))


def slight(reason: str) -> Grade:
    """Of what is certain, but changes next to nothing."""
    return Grade(cost=Cost(Rate.ONCE, beside=reason))


def latent(assumption: str) -> Grade:
    return Grade(Evidence.LATENT, assumption)
