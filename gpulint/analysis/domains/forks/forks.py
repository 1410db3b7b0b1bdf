"""Finds the children that are forked after their parent has started CUDA, and that use it too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from gpulint.analysis.domains.environment.startup import Reached, Startup
from gpulint.analysis.domains.forks.children import Children, Use
from gpulint.analysis.domains.forks.events import ForkedAfterCuda
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Fact,
    Instance,
    Method,
    Opaque,
    Scalar,
    Sequence,
    Value,
    is_none,
    literal,
    noted,
)
from gpulint.analysis.torch import dataloader
from gpulint.analysis.torch.arguments import insertion_point
from gpulint.grades import PROVED, Evidence, Grade, latent
from gpulint.index import Role
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_METHOD = "start method"
_FORKSERVER_FROM = (3, 14)
_BY_DEFAULT = Grade(Evidence.CONTRACT, "on Linux, before Python 3.14")
_UNLESS_CHOSEN = latent("on Linux, before Python 3.14, unless the program chooses another start method")


@frozen
class _StartMethod(Fact):
    name: object

    def joined(self, other: _StartMethod | None) -> _StartMethod | None:
        return self if self == other else _StartMethod(None)


@frozen
class _Workers(Fact):
    """On a loader whose workers use CUDA. They are forked each time that it is iterated."""

    made_by: Call
    use: Use
    grade: Grade
    via: tuple[Span, ...]


@frozen
class _Pool(Fact):
    """On a pool, whose workers were forked when it was made."""

    started: Reached | None


class Forks(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._imports: list[tuple[nodes.Import, Span]] = []
        self._defaults: dict[str, Value] = {}  # of the command line's options
        self._spawns: set[Span] = set()  # calls whose children have `spawn` as their own default
        self._handovers: set[Span] = set()  # calls that give work to a child, which the core runs in place

    def imported(self, statement: nodes.Import, span: Span) -> None:
        if span.path == self.vm.facts.path and not self.vm.frame.function:
            self._imports.append((statement, span))

    def called(self, call: Call, result: Value) -> Value:
        name, (module, _, last) = call.name, call.name.rpartition(".")
        maker = call.receiver.made_by if isinstance(call.receiver, External) else None
        if name == "torch.utils.data.DataLoader" and isinstance(result, External):
            return self._loader(call, result)
        if last == "add_argument" and "default" in call.keywords and call.arguments:
            self._defaults[str(literal(call.arguments[-1])).strip("-").replace("-", "_")] = call.keywords[
                "default"
            ]
        elif last == "set_start_method":
            self.remember(_METHOD, _StartMethod(literal(call.get(0, "method"))))
        elif last == "Pool" and _is_multiprocessing(module):
            if initializer := call.get(1, "initializer"):
                self._fork("pool's worker", call, self._job(initializer, call.get(2, "initargs"), call))
            return noted(result, _Pool(self._started()))
        elif maker and last == "start" and _is_multiprocessing(module) and module.endswith(".Process()"):
            self._handovers.add(call.span)
            if target := maker.get(1, "target"):
                self._fork("process", maker, self._job(target, maker.keywords.get("args"), maker))
        elif last in ("map", "filter") and call.arguments and _is_several(call.keywords.get("num_proc")):
            self._fork("pool's worker", call, self._job(call.arguments[0], None, call))  # of `datasets`
        elif maker and call.receiver and call.arguments:
            self._submit(call, call.receiver, maker, last)
        elif name in ("torch.multiprocessing.start_processes", "accelerate.notebook_launcher"):
            self._launch(call)
        return result

    def intercept(self, callee: Value, call: Call) -> Value | None:
        is_launch = isinstance(callee, External) and callee.name in knowledge.names(
            "switches", "runners", "ranked"
        )
        if is_launch and literal(call.keywords.get("start_method")) != "fork":
            self._spawns.add(call.span)
        # `start` on an object of the project's own subclass of `Process`.
        owner = callee.owner if isinstance(callee, Opaque) else None
        process, name = (callee.receiver, callee.name) if isinstance(callee, Method) else owner or (None, "")
        if name == "start" and isinstance(process, Instance) and process.of:
            bases = (one.rpartition(".") for one in classes.external_bases(self.vm, process.of))
            if any(last == "Process" and _is_multiprocessing(module) for module, _, last in bases):
                self._fork(
                    "process", call, self._job(self.vm.attribute(process, "run", call.span), None, call)
                )
        return None

    def _submit(self, call: Call, pool: Value, maker: Call, method: str) -> None:
        note = pool.note(_Pool)
        maps = method in knowledge.names("ranks", "forks", "mapping")
        if not (note or maker.name in knowledge.names("ranks", "forks", "executor")):
            return
        if note and note.started is None and not self._started_by_imports():
            return
        function, *rest = call.arguments
        if maps or method.startswith("starmap"):
            rest = [self.vm.element(one, call.span) for one in rest[:1]]
        elif method not in knowledge.names("ranks", "forks", "applying"):
            return
        spreads = not maps and method != "submit"
        given = (rest[0] if rest else call.keywords.get("args")) if spreads else rest
        self._fork("pool's worker", maker, self._job(function, given, call))

    def _launch(self, call: Call) -> None:
        function, given = call.get(0, "fn") or call.keywords.get("function"), call.get(1, "args")
        if call.name.startswith("accelerate."):
            if function and _is_several(call.get(2, "num_processes")):
                self._fork("process", call, self._job(function, given, call), PROVED)
        elif function and literal(call.keywords.get("start_method")) == "fork":
            rest = given.items.members if isinstance(given, Sequence) else ()
            self._fork("process", call, self._job(function, [Scalar(), *rest], call), PROVED)

    def _job(self, function: Value, given: Value | list[Value] | None, call: Call) -> Callable[[], object]:
        self._handovers.add(call.span)
        known = given.items.members if isinstance(given, Sequence) and given.items.exact else given
        arguments = list(known) if isinstance(known, list | tuple) else []
        return lambda: self.vm.call(function, Call(call.span, arguments, node=call.node, open_keywords=True))

    def _fork(self, child: str, maker: Call, job: Callable[[], object], grade: Grade | None = None) -> None:
        grade = grade or self._forks(maker)
        if grade and (use := self.vm.tracker(Children).first_use(job)):
            self._report(child, maker, use, grade, self.vm.via())

    def _loader(self, call: Call, loader: External) -> Value:
        workers = call.get(5, "num_workers")
        if isinstance(workers, External) and ".parse_args()." in workers.name:
            workers = self._defaults.get(workers.name.rpartition(".")[2], workers)
        if workers is None or (isinstance(workers, Constant) and not workers.value):
            return loader
        grade = self._forks(call)
        use = grade and self.vm.tracker(Children).first_use(lambda: self._work(loader, call))
        if not (grade and use):
            return loader
        if not isinstance(workers, Constant):
            assumption = "; ".join(filter(None, ("if there are workers", grade.assumption)))
            grade = Grade(min(grade.evidence, Evidence.CONTRACT), assumption)
        return noted(loader, _Workers(call, use, grade, self.vm.via()))

    def _work(self, loader: External, call: Call) -> None:
        if start := call.keywords.get("worker_init_fn"):
            self._job(start, [Scalar()], call)()
        dataloader.element(self.vm, loader, call.span)

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        if note := source.note(_Workers):
            self._report("DataLoader worker", note.made_by, note.use, note.grade, note.via)
        return element

    def escaped(self, call: Call) -> None:
        for note in filter(None, (one.note(_Workers) for one in call.values())):
            self._report("DataLoader worker", note.made_by, note.use, note.grade, note.via)

    def _forks(self, maker: Call) -> Grade | None:
        """How sure it is that a call starts its children by forking."""
        context = maker.keywords.get("multiprocessing_context") or maker.keywords.get("mp_context")
        made = maker.receiver if isinstance(maker.receiver, External) and maker.receiver.made_by else None
        context = made if is_none(context) else context
        if isinstance(context, External) and context.made_by and context.name.endswith(".get_context()"):
            context = context.made_by.get(0, "method")
        if maker.open_keywords or "max_tasks_per_child" in maker.keywords:
            return None
        chosen: _StartMethod | None = self.cells.get(_METHOD)
        if not is_none(context) or chosen:
            name = chosen.name if chosen and is_none(context) else literal(context)
            return PROVED if name == "fork" else None
        if not self._forks_by_default or not self._spawns.isdisjoint(self.vm.via()):
            return None
        return _BY_DEFAULT if self._sees_whole_program() else _UNLESS_CHOSEN

    @cached_property
    def _forks_by_default(self) -> bool:
        index = self.vm.index
        is_set = index.may_run_beside(self.vm.facts.path, table("ranks")["forks"]["choosers"])
        return not is_set and index.oldest_python() < _FORKSERVER_FROM

    def _sees_whole_program(self) -> bool:
        """Whether no caller, and no module that was not found, can have chosen another start method."""
        index, path, row = self.vm.index, self.vm.facts.path, table("ranks")["forks"]
        if index.role(path) is not Role.PROGRAM:
            return False
        if index.users_anywhere(row["choosers"]) and any(
            map(index.lost_imports, (path, *index.imported(path)))
        ):
            return False
        return self.vm.is_script_run or not index.may_run_beside(path, row["spawners"])

    def _started(self) -> Reached | None:
        reached: Reached | None = self.vm.tracker(Startup).cells.get("driver")
        if reached and any((key, not holds) in self.vm.guards for key, holds in reached.guards):
            return None
        return reached

    def _started_by_imports(self) -> Reached | None:
        """Imports are followed only once a child is known to use CUDA, which is rare."""
        vm, startup = self.vm, self.vm.tracker(Startup)
        mark, guards = vm.store.mark(), vm.guards
        startup.remember("driver", None)
        startup.follow_imports(self._imports)
        reached = self._started()
        vm.store.rewind(mark)
        vm.guards = guards
        return reached

    def _report(self, child: str, maker: Call, use: Use, grade: Grade, via: tuple[Span, ...]) -> None:
        reached = self._started()
        is_own = reached is not None and (
            not self._handovers.isdisjoint(reached.via)
            or maker.span in reached.via
            or (reached.span == use.span and child.startswith("DataLoader"))
        )
        reached = reached if reached and not is_own else self._started_by_imports()
        if reached:
            grade = grade if use.is_certain else latent("if the child takes that branch")
            event = ForkedAfterCuda(child, maker.span, use.span, reached.span, reached.via, via, grade)
            is_open = child.startswith("DataLoader") and "multiprocessing_context" not in maker.keywords
            self.vm.facts.add(replace(event, insertion=insertion_point(self.vm, maker) if is_open else None))


def _is_several(count: Value | None) -> bool:
    number = literal(count)
    return isinstance(number, int) and number > 1


def _is_multiprocessing(module: str) -> bool:
    root = module.removesuffix(".Process()").removesuffix(".get_context()")
    return root in knowledge.names("ranks", "forks", "modules")
