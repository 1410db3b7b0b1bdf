"""Runs `tests/inference`: what the interpreter makes of a value, with no rule involved.

`reveal_type(x)  # host rank=1 dtype=int64` states the device of `x`, and may state its rank and dtype.
"""

import re
from pathlib import Path

import pytest
from markdown_programs import programs_in

from gpulint.analysis.facts import Facts
from gpulint.analysis.interpret import entries
from gpulint.analysis.interpret.interpreter import Interpreter
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import SOME
from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.target import Target

DOCUMENTS = sorted(Path(__file__).parent.parent.glob("inference/*.md"))
PROGRAMS = [program for document in DOCUMENTS for program in programs_in(document)]
CLAIM = re.compile(r"reveal_type\(.*\)  # (\S+)(?: rank=(\S+))?(?: dtype=(\S+))?")


class Revealer(Tracker):
    def __init__(self, vm):
        super().__init__(vm)
        self.seen = {}

    def intercept(self, callee, call):
        if isinstance(call.node, nodes.Call) and nodes.path_of(call.node.callee) == "reveal_type":
            value = call.arguments[0]
            device, rank = getattr(value, "device", None), getattr(value, "rank", None)
            where = device.where.value + "?" * (device.guards is not None) if device else "unknown"
            row = self.vm.project.text(call.span.path).position(call.span.start).row
            self.seen.setdefault(
                row, (where, "some" if rank == SOME else str(rank), str(getattr(value, "dtype", None)))
            )
            return value
        return None


@pytest.mark.parametrize(
    "program", PROGRAMS, ids=lambda program: f"{program.document.stem}: {program.heading}"
)
def test_the_last_file_reveals_what_it_claims(program, tmp_path):
    program.write(tmp_path)
    name, text = list(program.files.items())[-1]
    facts = Facts(str(tmp_path / name), Project(str(tmp_path)), Target())
    vm = Interpreter(facts, facts.project.derived(lowered, facts.path), [Revealer])
    entries.run(vm)
    claims = {
        row: claim.groups() for row, line in enumerate(text.splitlines(), 1) if (claim := CLAIM.search(line))
    }
    seen = vm.tracker(Revealer).seen
    assert claims
    assert {
        row: tuple(
            found if wanted else None
            for found, wanted in zip(seen.get(row, ("unreached",) * 3), claim, strict=True)
        )
        for row, claim in claims.items()
    } == claims
