"""Facts about CUDA and C++ sources."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.facts import Facts
from gpulint.analysis.model.kernel_events import LargeCall, NarrowOffset
from gpulint.analysis.native.events import Event, NativeEvent, OffStreamWork, UncheckedLaunch, UnguardedWork
from gpulint.analysis.native.python_use import is_called_under_guard, is_harmless
from gpulint.source.project import Project
from gpulint.source.search import matches
from gpulint.source.text import NATIVE_SUFFIXES, LimitError

_GPU_WORK = (
    r"<<\s*<|(?:cuda|hip|cu)(?:Launch|ModuleLaunch|Mem|GraphLaunch)|thrust::|cub::|namespace cub\b|cutlass::"
    r"|cudnn|cublas|cusparse|cusolver|nccl|hipblas|pinned_memory|pin_memory\(\)|non_blocking\s*=?\s*\*/"
)
# A file with no GPU work of its own can still be where a guard or a stream is missing.
_MAY_MATTER = r"cuda|CUDA|Tensor|hip[A-Z]|HIP|Stream|_MATH|LAUNCH|" + _GPU_WORK


def analyse_native(facts: Facts) -> None:
    """Adds the events of a native file, or of the `load_inline` strings in a Python file."""
    project, path = facts.project, facts.path
    if path.endswith(NATIVE_SUFFIXES):
        text = project.text(path).text
        wanted = matches(_MAY_MATTER, text) and (project.derived(_has_gpu_work) or matches(_GPU_WORK, text))
    else:
        wanted = bool(facts.index.users(path, ".load_inline"))
    for event in _events(project, path) if wanted else ():
        if not isinstance(event, NativeEvent):
            facts.add(event)
        elif not (isinstance(event, UnguardedWork) and is_called_under_guard(facts.index, event)):
            weighed = (
                isinstance(event, OffStreamWork | UncheckedLaunch | UnguardedWork) and not event.harmless
            )
            facts.add(replace(event, harmless=True) if weighed and is_harmless(facts, event) else event)
    for given in facts.of(LargeCall):
        for overflow in _overflows(project, path, given):
            facts.add(overflow)


def _overflows(project: Project, path: str, given: LargeCall) -> list[NarrowOffset]:
    from gpulint.analysis.native.large_arguments import overflows_for
    from gpulint.analysis.native.program import Program
    from gpulint.source.native.inline import inline_extensions

    program, text = project.derived(Program), project.text(path).text
    program.make_room()
    units = program.codebase.exporting(given.function)
    units += [program.inline_unit(text, one) for one in project.derived(inline_extensions, path)]
    return list(overflows_for(program.symbols, units, given))


def _has_gpu_work(project: Project) -> bool:
    return any(matches(_GPU_WORK, text) for text in project.texts(*NATIVE_SUFFIXES).values())


def _events(project: Project, path: str) -> list[Event]:
    # Imported here, so that a project without native code does not pay for it.
    from gpulint.analysis.native.program import Program
    from gpulint.source.native.codebase import MAX_CHARACTERS
    from gpulint.source.native.inline import inline_extensions, inline_text

    text = project.text(path).text
    if not path.endswith(NATIVE_SUFFIXES):
        found = project.derived(inline_extensions, path)
        on_gpu = (each for each in found if matches(_GPU_WORK, inline_text(text, each.strings)))
        return [
            event
            for each in on_gpu
            for program in [project.derived(Program)]
            for event in program.events_in(program.inline_unit(text, each))
        ]
    if len(text) > MAX_CHARACTERS:
        if not matches(_GPU_WORK, text):
            return []
        raise LimitError(f"the file is past the limit of {MAX_CHARACTERS:,} characters for native code")
    program = project.derived(Program)
    program.make_room()
    # A file that is named on the command line may lie in a folder that the project ignores.
    codebase = program.codebase
    return program.events_in(
        codebase.unit(path) if path in codebase.texts else codebase.outside_unit(path, text)
    )
