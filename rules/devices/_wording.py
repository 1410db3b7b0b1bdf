"""The labels, remedies and fixes that the rules about misplaced tensors share."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.devices.events import Misplaced
from gpulint.analysis.facts import Facts
from gpulint.analysis.fix_safety import can_create_on_device
from gpulint.analysis.model.devices import Device, Origin, OriginKind, SymbolKind
from gpulint.knowledge.torch import legacy_constructors
from gpulint.rule import Diagnostic, Label, Rewrite
from gpulint.source.text import Span

_OPERATORS = {
    "__getitem__": "indexing", "__setitem__": "an assignment", "add": "an addition", "sub": "a subtraction",
    "mul": "a multiplication", "div": "a division", "matmul": "a matrix product",
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne"), "a comparison"),
}  # fmt: skip


def operation(name: str) -> str:
    if " " in name:
        return name
    if "(" in name:
        return f"`.{name.rpartition('.')[2]}()`"
    short = name.removeprefix("torch.Tensor.").removeprefix("torch.nn.functional.")
    return _OPERATORS.get(short if short.startswith("__") else short.removesuffix("_"), f"`{short}`")


def maker(facts: Facts, origin: Origin) -> str:
    if origin.omitted_device:
        return f"`{facts.text(origin.span).partition('(')[0]}`"
    return f"`{origin.maker.replace('torch.Tensor.', '.')}`"


def whereabouts(device: Device) -> str:
    symbol = device.symbol
    if symbol is None:
        return "the GPU"
    if symbol.kind is SymbolKind.MODULE:
        return "the module's device"
    return f"the device of `{symbol.name}`" if symbol.name else "a device that may be a GPU"


def remedy(facts: Facts, event: Misplaced) -> str:
    origin = event.origin
    if origin.insertion is None and not origin.omitted_device:
        device = origin.suggestion or event.other_spelling or "device"
        if origin.maker in legacy_constructors() and origin.made is OriginKind.DATA and not origin.literal:
            # It raises if its data is on a GPU already, before any `.to()` could run.
            return f"make it with `torch.as_tensor(data, dtype=..., device={device})`"
        return f"move it with `.to({device})`"
    destination = _direct_destination(event)
    device = facts.text(destination) if destination else origin.suggestion
    advice = f"pass `device={device}`"
    if not device:
        advice = f"make it on {whereabouts(event.other)}, with `device=`"
        advice += ", and pass that device to the function that makes it" * bool(origin.via)
    return advice + " (changes the random sequence for a given seed)" * origin.random


def diagnostic(facts: Facts, event: Misplaced, message: str, use: str, advice: str = "") -> Diagnostic:
    placed = _placed(facts, event, message, use, advice)
    return replace(placed, grade=event.grade, occurrences=len(event.host.origins))


def _placed(facts: Facts, event: Misplaced, message: str, use: str, advice: str) -> Diagnostic:
    """Stands at the factory; or at the use, when the tensor is rightly on the host until then."""
    first, *others = (Label(origin.span, "made on the CPU") for origin in event.host.origins)
    used = Label(event.use, use)
    via = (*event.origin.via, *event.via)
    if event.origin.made in (OriginKind.BATCH, OriginKind.ON_PURPOSE):
        advice = advice or f"move it with `.to({event.other_spelling or 'device'})` first"
        return Diagnostic(message, used, (first, *others), advice, event.via)
    if event.unmoved_model:
        entering = [Label(call, "called here") for call in event.via if call.path == event.unmoved_model.path]
        built = Label(event.unmoved_model, "built on the CPU, and never moved")
        return Diagnostic(message, built, (first, *entering[:3], used), advice, via)
    rewrite = None if advice else _rewrite(facts, event)
    return Diagnostic(message, first, (*others, used), advice or remedy(facts, event), via, rewrite)


def _direct_destination(event: Misplaced) -> Span | None:
    """The argument of a `.to()` that directly follows the factory."""
    is_direct = event.operand == event.origin.span and event.use.start == event.origin.span.start
    return event.destination if is_direct else None


def _rewrite(facts: Facts, event: Misplaced) -> Rewrite | None:
    """Safe only when the factory's result goes straight into its one use, with the very same values."""
    origin, origins = event.origin, event.host.origins
    destination = _direct_destination(event)
    if destination and origin.insertion is not None and not origin.omitted_device:
        added = Label(_at(origin.span, origin.insertion), f", device={facts.text(destination)}")
        safe = can_create_on_device(facts.project, origin.span, destination)
        return Rewrite((added, Label(event.use._replace(start=origin.span.end), "")), safe)
    edits = []
    for one in origins:
        if one.insertion is None or not one.suggestion or one.omitted_device or one.span.path != facts.path:
            return None
        edits.append(Label(_at(one.span, one.insertion), f", device={one.suggestion}"))
    return Rewrite(tuple(edits), safe=False)


def _at(span: Span, offset: int) -> Span:
    return Span(span.path, offset, offset)
