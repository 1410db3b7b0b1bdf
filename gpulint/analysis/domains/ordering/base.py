"""What the trackers of ordering have in common."""

from __future__ import annotations

from functools import cache

from gpulint.analysis.domains import nearby
from gpulint.analysis.facts import Facts
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Instance
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import built


class OrderingTracker(Tracker):
    """They depend on each other, so a file gets all of them or none."""

    @classmethod
    def applies(cls, facts: Facts) -> bool:
        if not facts.of(_Relevance):
            target = facts.target
            taught = (name.rpartition(".")[2] for name in target.default_stream_ops + target.own_stream_ops)
            extensions = (name.rpartition(".")[2] for name in facts.project.derived(built.extensions))
            words = " ".join((table("ordering")["topics"]["asynchrony"], *taught, *extensions))
            facts.add(_Relevance(nearby.concerns(facts, words)))
        return facts.of(_Relevance)[0] == 1


class _Relevance(int):
    """The answer of `applies`, kept so that it is worked out once."""


@cache
def listed(section: str, key: str) -> knowledge.Names:
    return knowledge.names("ordering", section, key)


def last_name(call: Call) -> str:
    return call.name.rpartition(".")[2]


def is_a_statement(vm: Machine, call: Call) -> bool:
    """Whether a call's result is dropped."""
    text, (_, start, end) = vm.text_of(call.span.path), call.span
    starts_line = not text[text.rfind("\n", 0, start) + 1 : start].strip()
    return starts_line and text.startswith("\n", end) and text[:start].rstrip()[-1:] not in "(["


def runs_a_model(call: Call) -> bool:
    """Whether an unknown callee is a model or a function that is kept as a value, rather than a method."""
    if call.name.startswith("."):
        return last_name(call) in listed("calls", "models") or (
            isinstance(call.receiver, Instance) and bool(call.values()) and call.name != ".__init__"
        )
    is_library_model = call.name.endswith(")") and call.name.startswith(
        ("torch", "timm.", "transformers.Auto")
    )
    return is_library_model or call.name in listed("calls", "computing")
