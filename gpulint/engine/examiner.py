"""Gets each file's outcome, from the cache or by examining it, in this process or in workers."""

from __future__ import annotations

import importlib
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial

from gpulint.engine import cache
from gpulint.engine.cache import Result
from gpulint.engine.outcome import Outcome, not_analysed
from gpulint.engine.settings import Options
from gpulint.engine.stack import collector_paused, with_deep_stack
from gpulint.source.project import Overlays, Project, find_root, never_interrupt
from gpulint.source.store import FOLDER_NAME, Store
from gpulint.source.text import NATIVE_SUFFIXES
from gpulint.source.walk import INSTALL_FOLDERS, ancestors
from gpulint.target import Target

Progress = Callable[[int, int], None]  # files done, and files to do
Task = tuple[str, Target]

# Lowered code takes up to 25 times the room of its text.
_HELD_CHARACTERS = 8_000_000


class Examiner:
    def __init__(self, options: Options, overlays: Overlays) -> None:
        self.results: dict[Task, Result] = {}  # used only where they still hold
        self.poll: Callable[[], None] = never_interrupt
        self._options = options
        self._overlays = overlays
        self._projects: dict[str, Project] = {}
        self._by_folder: dict[str, Project] = {}
        self._last_group: tuple[str, bool] | None = None

    def project(self, path: str) -> Project:
        folder = os.path.dirname(path)
        if folder not in self._by_folder:
            root = find_root(path, self._options.folders)
            if root not in self._projects:
                self._projects[root] = self._new_project(root)
            self._by_folder[folder] = self._projects[root]
        return self._by_folder[folder]

    def take_over(self, earlier: Examiner, poll: Callable[[], None], *, relist: bool) -> None:
        """Keeps what it knows of the projects that hold an overlay."""
        from gpulint.index import ask_again

        self.poll = poll
        roots = {find_root(path, self._options.folders) for path in self._overlays}
        self._projects = {root: earlier._projects.get(root) or self._new_project(root) for root in roots}
        inside = tuple(os.path.join(root, "") for root in roots)
        self.results = {task: one for task, one in earlier.results.items() if task[0].startswith(inside)}
        for project in self._projects.values():
            ask = partial(ask_again, project, {target for _, target in self.results})
            with_deep_stack(partial(project.refresh, self._overlays, ask, relist=relist))

    def outcomes(
        self,
        tasks: Sequence[Task],
        progress: Progress | None = None,
        needed_for: Callable[[Outcome], list[Task]] = lambda outcome: [],
    ) -> dict[str, Outcome]:
        """Of the tasks, and of those that `needed_for` names for the outcome of each."""
        given, every = set(tasks), dict.fromkeys(tasks)

        def stale_for(task: Task) -> list[Task]:
            needed = needed_for(self.results[task].outcome) if task in given else []
            added = [one for one in needed if one not in every]
            every.update(dict.fromkeys(added))
            return [one for one in added if not self._recall(one)]

        stale = {task for task in tasks if not self._recall(task)}
        further = [one for task in tasks if task not in stale for one in stale_for(task)]
        if waiting := deque(sorted([*stale, *further], key=self._order)):
            total = len(waiting)
            with closing(self._fresh(waiting)) as fresh:
                for done, (task, result) in enumerate(fresh, 1):
                    self.results[task] = result.compact()
                    waiting += (further := stale_for(task))
                    total += len(further)
                    if progress:
                        progress(done, total)
        return {path: self.results[path, target].outcome for path, target in every}

    def imported(self, task: Task) -> tuple[str, ...]:
        from gpulint.index import index_of

        path, target = task
        return () if path.endswith(NATIVE_SUFFIXES) else index_of(self.project(path), target).imported(path)

    def examine(self, task: Task) -> Result:
        from gpulint.engine.checker import examine  # a cached run never imports the analysis
        from gpulint.engine.registry import all_rules

        path, target = task
        project, rules = self.project(path), list(all_rules().values())
        self._make_room_for(path)
        with project.recording() as reads:
            outcome = with_deep_stack(lambda: examine(path, project, target, rules))
        # The file's own text comes first, being the likeliest to have changed.
        asked, own = reads.queries(), {("text", path)}
        queries = [*asked & own, *sorted(asked - own)]
        result = Result(outcome, project.evidence(queries), project.snapshot if project.store else "")
        cache.save(path, project, target, result)
        project.release(queries, _HELD_CHARACTERS)
        return result

    def _new_project(self, root: str) -> Project:
        project = Project(root, self._store(root), self._overlays)
        project.poll = self.poll
        return project

    def _recall(self, task: Task) -> bool:
        path, target = task
        project, known = self.project(path), self.results.get(task)
        result = known if known and known.holds(project, target) else cache.load(path, project, target)
        if result:
            self.results[task] = result
        return result is not None

    def _order(self, task: Task) -> tuple[str, bool, int, str]:
        """Largest first, so workers end together. One alone goes by folder, as neighbours share imports."""
        return *self._group(task[0]), 0 if self._options.jobs == 1 else -_size(task[0]), task[0]

    def _fresh(self, waiting: deque[Task]) -> Generator[tuple[Task, Result], None, None]:
        if self._options.jobs == 1 and not self._options.isolate_crashes:
            while waiting:
                task = waiting.popleft()
                yield task, self.examine(task)
            return
        from gpulint.engine.workers import run_in_workers

        if min(self._options.jobs, len(waiting)) > 1:
            with collector_paused():
                _import_for_workers(path for path, _ in waiting)
        # A fresh one, as it may have to be copied to each worker.
        work = Examiner(self._options._replace(overrides=()), self._overlays).examine
        yield from run_in_workers(work, waiting, self._options.jobs, _crashed)

    def _group(self, path: str) -> tuple[str, bool]:
        return self.project(path).root, path.endswith(NATIVE_SUFFIXES)

    def _make_room_for(self, path: str) -> None:
        """Files come by project and language, so only one group needs its code; but not from an editor."""
        last, self._last_group = self._last_group, self._group(path)
        if last and last != self._last_group and self._options.folders is None:
            self._projects[last[0]].release_all()

    def _store(self, root: str) -> Store | None:
        folder = self._options.cache_folder or os.environ.get("GPULINT_CACHE_DIR")
        installed = any(os.path.basename(above) in INSTALL_FOLDERS for above in ancestors(root))
        if not self._options.cache or (installed and not folder):
            return None
        folder = os.path.abspath(folder or os.path.join(root, FOLDER_NAME))
        return Store(folder, cache.build(), writes=self._options.write_cache)


def _import_for_workers(paths: Iterable[str]) -> None:
    """Once here, rather than once in each forked worker."""
    from gpulint.engine.registry import all_rules

    all_rules()
    importlib.import_module("gpulint.engine.checker")
    if not all(path.endswith(NATIVE_SUFFIXES) for path in paths):
        importlib.import_module("libcst")


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


def _crashed(task: Task, cause: str) -> Result:
    report = not_analysed(task[0], f"the process checking this file died: {cause}")
    return Result(Outcome((report,), reproducible=False), [])
