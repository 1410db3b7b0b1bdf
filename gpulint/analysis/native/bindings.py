"""Tells the Python rules on which stream a native function that Python can call does its GPU work."""

from __future__ import annotations

from collections.abc import Sequence

from gpulint.analysis.native.program import Program
from gpulint.analysis.native.stream_use import Stream, StreamUse
from gpulint.analysis.native.streams import Work, off_stream
from gpulint.analysis.native.values import Kind, Object, options
from gpulint.source.native.inline import inline_extensions
from gpulint.source.native.unit import Function, Unit
from gpulint.source.project import Project
from gpulint.source.text import NATIVE_SUFFIXES, Span


def stream_of(
    project: Project, name: str, *, namespace: str = "", inline: Span | None = None
) -> StreamUse | None:
    """How the function that Python knows as `name` uses streams; None if the project has no such function.

    With `namespace` it is `torch.ops.<namespace>.<name>`; without, a function of a pybind11 module or an
    `extern "C"` symbol. `inline` limits the search to one `load_inline`, and is any span within that call or
    within one of its strings. Where several functions have the name and disagree, the stream is "unknown".
    """
    if inline is None and not project.files(*NATIVE_SUFFIXES):
        return None
    program = project.derived(Program)
    program.make_room()
    if inline is not None:
        units = [
            program.inline_unit(project.text(inline.path).text, extension)
            for extension in project.derived(inline_extensions, inline.path)
            if any(span.contains(inline) for span in (extension.call, *extension.strings))
        ]
    else:
        units = program.codebase.exporting(name)
    found = [each for unit in units for each in _bound(program, unit, name, namespace, inline is not None)]
    uses = [_use(program, function) for function in dict.fromkeys(found)]
    # An operator's CPU and Meta kernels launch nothing, and say nothing about its CUDA kernel.
    uses = [use for use in uses if use.launch] or uses
    if len({(use.stream, use.waits_before, use.ordered_after) for use in uses}) > 1:
        return StreamUse("unknown", uses[0].launch)
    return uses[0] if uses else None


def _bound(program: Program, unit: Unit, name: str, namespace: str, is_inline: bool) -> list[Function]:
    symbols = program.symbols
    found = [b.function for b in symbols.bindings(unit, name) if b.namespace == namespace]
    if found or namespace:
        return found
    declared = [*unit.functions.get(name, ()), *unit.prototypes.get(name, ())]
    if is_inline or any(function.scope.c_linkage for function in declared):
        return [function for function in symbols.functions(name, unit) if not function.kernel]
    return []


def _use(program: Program, function: Function) -> StreamUse:
    outcome = program.outcome(function, False)
    works = [work for work in outcome.works if work.form != "blocking"]
    if not works:
        return StreamUse("unknown")

    def danger(work: Work) -> tuple[bool, bool, bool]:
        stream = _stream(work, outcome.arguments)
        unordered = stream in ("default", "private") and not (work.ordered_before and work.ordered_after)
        return unordered, stream == "unknown", stream != "current"

    work = max(works, key=danger)
    stream = _stream(work, outcome.arguments)
    return StreamUse(
        stream,
        work.point.site().use,
        waits_before=stream == "current" or work.ordered_before,
        ordered_after=stream == "current" or work.ordered_after,
        synchronises=work.host_waits,
        argument=outcome.arguments.index(work.stream) if stream == "argument" else None,
    )


def _stream(work: Work, arguments: Sequence[object]) -> Stream:
    if stream := off_stream(work.stream):
        return "default" if stream.kind is Kind.DEFAULT_STREAM else "private"
    if all(isinstance(each, Object) and each.kind is Kind.CURRENT_STREAM for each in options(work.stream)):
        return "current"
    return "argument" if work.stream in arguments else "unknown"
