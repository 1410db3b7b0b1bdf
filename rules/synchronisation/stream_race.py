from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpulint.analysis.domains.ordering.events import AccessKind, FreedInUse, IgnoredEvent, StreamRace
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule
from gpulint.source.python import nodes
from gpulint.source.text import Span

from . import _wording


@rule("GPU202", "stream-race", Severity.ERROR)
def stream_race(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(StreamRace):
        yield _race(facts, event)
    for freed in facts.of(FreedInUse):
        yield _freed(freed)
    for ignored in facts.of(IgnoredEvent):
        yield Diagnostic(
            "nothing waits for this event, so what depends on the work that it marks can start too early",
            Label(ignored.origin, "received here" if ignored.is_given else "recorded here"),
            (),
            "pass it to `wait_event` on the stream that goes on, or call its `synchronize()`",
        )


def _race(facts: Facts, event: StreamRace) -> Diagnostic:
    earlier, later, rewrite = event.earlier, event.later, None
    other = "another side stream" if earlier.switch and later.switch else _wording.stream(earlier)
    doing = {AccessKind.READS: "reading it", AccessKind.ALLOCATES: "using its memory"}.get(
        earlier.act, "writing it"
    )
    place = "" if later.act is AccessKind.HANDS_OVER else f" on {_wording.stream(later)}"
    message = (
        f"a tensor is {_wording.DONE[later.act]}{place} while {other} may still be {doing}: "
        "results can be silently wrong"
    )
    waiter, producer = _name(facts, later.switch), _name(facts, earlier.switch)
    wait = f"{waiter or 'stream'}.wait_stream({producer or 'stream'})"
    if later.switch and not earlier.switch and waiter:
        rewrite = _wording.line_before(facts, later.switch, wait, (nodes.With,))
    where = "before switching to the side stream" if later.switch else "before this"
    race = _wording.diagnostic(
        event,
        message,
        Label(later.span, f"{_wording.DONE[later.act]} without a wait"),
        Label(earlier.span, f"{_wording.DONE[earlier.act]} on {other}"),
        f"call `{wait}` {where}, or wait for an event recorded after the other use",
        rewrite if later.switch and later.switch.path == later.span.path else None,
    )
    calls = tuple(Label(span, "called here") for span in later.via[:1] if event.is_in_closure)
    related = tuple(one for one in race.related if one.span not in later.via[: len(calls)])
    return replace(race, related=related, callers=calls)


def _name(facts: Facts, switch: Span | None) -> str | None:
    if switch is None:
        return "torch.cuda.current_stream()"
    node = _wording.enclosing(facts, switch)[-1]
    is_plain = isinstance(node, nodes.Call) and nodes.path_of(node.callee).endswith(".cuda.stream")
    name = nodes.path_of(node.arguments[0].value) if isinstance(node, nodes.Call) and is_plain else ""
    return name if name and "[" not in name else None


def _freed(event: FreedInUse) -> Diagnostic:
    used = event.used
    related = [Label(event.allocated, "allocated on one stream")]
    if event.names_own_stream:
        return Diagnostic(
            "`record_stream` is given the stream that allocated the tensor, so it protects nothing: "
            "the memory can be given out again while its consumer still uses it",
            Label(used.span, "the side stream is current here"),
            tuple(related),
            "fetch `current_stream()` before switching to the side stream, and pass that",
            used.via,
        )
    if event.freed != used.span:
        related.append(Label(event.freed, "the last reference goes here"))
    related += [Label(span, "used in this call") for span in used.via[-1:]]
    return Diagnostic(
        "a tensor is freed while another stream than the one that allocated it may still use it: "
        "its memory can be given out again and overwritten",
        Label(used.span, "used on another stream"),
        tuple(related),
        "call `tensor.record_stream(stream)` with the stream that uses it",
        used.via,
    )
