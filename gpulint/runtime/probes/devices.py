"""GPU101 to GPU106: why a tensor is on the host, and where that does harm."""

from __future__ import annotations

from typing import Any

import torch

from .. import arguments, blame, journal, sites
from ..journal import ALONE, IF_FAILED, SUPPORT, Mark
from ..ops import COPIES, SELECTIVE, Operand, Step, names
from ..state import HOST, Block, Call, Root, block_of, thread

CONVERSIONS = names("to cuda cpu half float double bfloat16 long int bool type type_as")
_ONLY_COPY = COPIES | names("clone _pin_memory")
_RUN_ONCE = ("<module>", "__init__")
MOST_ROOTS = 4
_REPEATED = 3
_HOT = 8
_LABELS = {
    "sizes": "made on the CPU",
    "data": "made on the CPU",
    "chosen": "put on the CPU",
    "kept": "left on the CPU",
    "stranded": "not registered, so it stays on the CPU when the module is moved",
    "discarded": "the result is dropped",
}
dropped: dict[int, tuple[Block, Root]] = {}
journal.before_each_test(dropped.clear, lambda: setattr(thread, "asked", None))


def before(step: Step) -> None:
    if dropped and step.op.name not in _ONLY_COPY:
        _note_use_of_unconverted(step)


def after(step: Step) -> None:
    on_host = [each for each in step.operands if each.block.device == HOST and each.read]
    if step.device == HOST:
        _trace(step, on_host)
    elif step.op.name == "_to_copy" and on_host:
        _uploaded(step, on_host[0].block)
    if step.call and step.on_gpu and step.call.name in ("__getitem__", "__setitem__"):
        _copied_implicitly(step, [each for each in on_host if each.tensor.dim()])
    site = step.where.site
    if step.device >= 0 and not thread.in_backward:
        _note_harmless(step, on_host)
    journal.reached(site, "ran")
    if site and site.coverage <= step.on_gpu:
        journal.covered(site, step.on_gpu)


def _note_harmless(step: Step, on_host: list[Operand]) -> None:
    if not step.operands and step.where.direct:
        journal.reached(step.where.site, "placed", f"{step.title} made its tensor on the GPU")
    for each in on_host:
        if not each.tensor.dim() and step.op.name not in COPIES and not journal.settings.synthesised:
            detail = f"the CPU tensor had no dimensions, which {step.title} accepts beside a GPU tensor"
            journal.reached(each.block.made, "scalar", detail)


def new_root(kind: str, name: str, frame: int, passes_none: bool = False) -> tuple[Root, ...]:
    stack = sites.stack()
    if not stack:
        return ()
    stack[0].made += 1
    had_choice, omitted = (
        arguments.origin_of_none() if passes_none and journal.settings.tests else (True, None)
    )
    blamed = not blame.lifting or (had_choice and blame.is_librarys_doing(kind, name, stack[0]))
    root = Root(kind, name, stack, stack[0].made, frame, thread.forward, blamed, omitted)
    asked = thread.asked if kind == "chosen" and name != "cpu" else None
    if asked and asked[1].frame == frame and _same_statement(asked[1].site, stack[0]):
        return (*asked[0][: MOST_ROOTS - 1], root)  # With `device=other.device`, it follows the other.
    return (root,)


def _same_statement(earlier: sites.Site | None, later: sites.Site) -> bool:
    return earlier is not None and earlier.code is later.code and earlier.span()[1] >= later.span()[1]


def _trace(step: Step, inputs: list[Operand]) -> None:
    """Passes on, from a host op's inputs to its results, where they came from."""
    name = step.call.name if step.call else step.op.name
    seeded = step.kwargs.get("generator") is not None
    if step.on_gpu:
        roots, from_sizes = new_root("chosen", name, step.where.frame), False
    elif inputs:
        # A scalar would have been welcome on the GPU, so it is no reason for the result to be here.
        telling = [each for each in inputs if each.tensor.dim()] or inputs
        roots = tuple(dict.fromkeys(root for each in telling for root in each.block.roots))[:MOST_ROOTS]
        from_sizes = not seeded and all(each.block.from_sizes for each in inputs)
        if step.op.name in SELECTIVE:  # A table may be kept on the host so that only rows of it are moved.
            roots = tuple(root._replace(kind="data") if root.kind == "stranded" else root for root in roots)
    elif step.fresh:
        chosen = seeded or bool(step.call and step.call.names_device)
        kind = "chosen" if chosen else "data" if step.op.name == "lift_fresh" else "sizes"
        roots, from_sizes = (
            new_root(kind, name, step.where.frame, bool(step.call and step.call.passes_none)),
            kind == "sizes",
        )
        if step.operands and not chosen:  # It takes its device from a template.
            template = step.operands[0].block.roots
            blamed = not blame.lifting or any(root.blamed for root in template)
            roots = (*(root._replace(blamed=blamed) for root in roots), *template[: MOST_ROOTS - 1])
    else:
        roots, from_sizes = (), not seeded
    for each in inputs:
        each.block.host_reads += not each.written
    for each in step.fresh:
        each.block.roots, each.block.from_sizes, each.block.made = roots, from_sizes, step.where.site
        if step.op.name == "_pin_memory" or step.kwargs.get("pin_memory") or (step.call and step.call.pinned):
            each.block.from_sizes = False  # a staging buffer
    for each in step.operands:
        # Assigning elements one by one is how host data gets into a tensor.
        if each.written and (name == "__setitem__" or not from_sizes):
            each.block.from_sizes = False


def adopted(block: Block) -> None:
    """A storage has turned up that no op was seen to make, or has changed size."""
    block.twin = None
    if block.device == HOST and not block.roots:
        block.roots = new_root("data", thread.call.name if thread.call else "load", 0)


def _marks(roots: list[Root]) -> list[Mark]:
    pairs = (
        ((root.omitted, "called without `device=`"), (root.stack[0], _LABELS[root.kind])) for root in roots
    )
    return [mark for pair in pairs for mark in pair if mark[0]]


def _callers(roots: list[Root]) -> list[sites.Site]:
    return list(dict.fromkeys([*sites.stack(), *(site for root in roots for site in root.stack)]))


def _unused_move(block: Block) -> list[Root]:
    """A move whose result went somewhere, such as into a loop's variable, and was never read."""
    if (
        block.copied
        and not block.copied[1].last_read
        and all(use.written for use in block.copied[1].accesses or ())
    ):
        return [block.copied[0]]
    return []


def mixed(on_host: list[Any], title: str, problem: str) -> None:
    """Host tensors met GPU tensors in an op that refuses that."""
    blocks = [block_of(tensor) for tensor in on_host]
    if blame.excuses_mixing(blocks):
        return
    roots = list(dict.fromkeys(root for block in blocks for root in (*_unused_move(block), *block.roots)))
    _raised(blocks, roots, "meets a GPU tensor", f"{title} raised: {problem}", problem)


def two_gpus(tensors: list[Any], title: str, problem: str) -> None:
    """The likely stray is the one on the current GPU, where a bare `"cuda"` puts it."""
    current = torch.cuda.current_device()
    blocks = sorted(map(block_of, tensors), key=lambda block: block.device != current)
    marks = [(block.made, f"on cuda:{block.device}") for block in blocks if block.device >= 0]
    marks.append((sites.locate().site, "they meet here"))
    if journal.count("gpus", *marks) == 1:
        evidence = f"{title} raised: {problem}"
        journal.observe("GPU601", marks, evidence, IF_FAILED, sites.stack(), raised=True, error=problem)


def compared_devices(problem: str) -> None:
    """The program has failed a check of its own, on the device of the last host tensor that it asked."""
    roots = [root for root in thread.asked[0] if not root.stack[0].in_test] if thread.asked else []
    if thread.asked and any(root.blamed and root.kind != "chosen" for root in roots):
        evidence = f"a check on its device failed: {problem}"
        _raised([], roots, "its device is checked", evidence, "", thread.asked[1].site)


def _raised(
    blocks: list[Block],
    roots: list[Root],
    label: str,
    evidence: str,
    error: str,
    at: sites.Site | None = None,
) -> None:
    roots = [root for root in roots if root.blamed]
    # Under pytest, a tensor that the test itself left on the host is the less likely cause.
    roots.sort(key=lambda root: ({"discarded": 0, "stranded": 1}.get(root.kind, 2), root.stack[0].in_test))
    code = {"discarded": "GPU105", "stranded": "GPU104"}.get(roots[0].kind if roots else "", "GPU101")
    marks = [*_marks(roots), (at or sites.locate().site, label)]
    marks += [(block.made, "computed on the CPU") for block in blocks]
    if journal.count("mixed", *marks) == 1:
        journal.observe(code, marks, evidence, IF_FAILED, _callers(roots), raised=True, error=error)


def needs_host(tensor: Any, problem: str) -> None:
    block = block_of(tensor)
    if blame.excuses_gpu_argument(block):
        return
    roots = [root for root in block.roots if root.kind == "discarded"]
    marks = [*_marks(roots), (sites.locate().site, "needs a CPU tensor"), (block.made, "computed on the GPU")]
    code = "GPU105" if roots else "GPU106"
    if journal.count("host", *marks) == 1:
        journal.observe(
            code, marks, f"raised: {problem}", IF_FAILED, _callers(roots), raised=True, error=problem
        )


def converted(call: Call, source: Any, result: Any) -> None:
    site = call.where.site
    if not isinstance(result, torch.Tensor) or not site or not call.where.direct:
        return
    if result is source:
        journal.reached(site, "unchanged", f"`{call.name}` had nothing to change in this run")
        return
    block = block_of(source)
    root = Root("discarded", call.name, (site,))
    uploaded = block.device == HOST != block_of(result).device
    if uploaded and not block.pinned and not (blame.lifting and not any(r.blamed for r in block.roots)):
        block.copied = root, block_of(result)
    if block_of(result) is block or not site.drops_result():
        return
    root = root._replace(stack=sites.stack())
    if block.device != block_of(result).device:
        block.roots, block.copied = (root, *block.roots[: MOST_ROOTS - 1]), None
    # A timed copy or a warm-up drops its result on purpose, so what counts is that the original is used.
    # A dropped download may be there to make the host wait.
    if uploaded or result.dtype != source.dtype:
        if len(dropped) >= 64:
            dropped.pop(next(iter(dropped)))
        dropped[id(block)] = block, root
    if journal.count("dropped", site) == 1:
        evidence = f"`{call.name}` returned a new tensor, which was dropped"
        journal.observe("GPU105", _marks([root]), evidence, SUPPORT, root.stack)


def passed_on(call: Call, tensor: Any) -> None:
    """A tensor that was put on the host on purpose went through a factory that could have moved it."""
    block, (site, direct, _) = block_of(tensor), call.where
    meant = block.roots and all(root.kind == "chosen" or root.stack[0].in_test for root in block.roots)
    if meant and journal.settings.tests and site and direct and not site.in_test and block.device == HOST:
        blamed = any(root.blamed for root in block.roots)
        block.roots = (Root("kept", call.name, sites.stack(), blamed=blamed), *block.roots[: MOST_ROOTS - 1])


def _note_use_of_unconverted(step: Step) -> None:
    for each in step.operands:
        _, root = dropped.get(id(each.block), (None, None))
        if root and each.read and journal.count("unconverted", root.stack[0]) == 1:
            evidence = (
                f"`{root.name}` returned a new tensor, which was dropped; {step.title} got the original"
            )
            marks = [*_marks([root]), (step.where.site, "uses the tensor as it was")]
            journal.observe("GPU105", marks, evidence, ALONE, _callers([root]))


def _times(total: int) -> str:
    return "once" if total == 1 else f"{total} times or more"


def _uploaded(step: Step, block: Block) -> None:
    site, roots = step.where.site, [root for root in block.roots if root.blamed]
    if not site or not roots or thread.in_backward or not step.operands[0].tensor.numel():
        return
    first = roots[0]
    if first.kind == "stranded" and thread.forward and not block.pinned:
        total = journal.count("stranded", first.stack[0], site)
        if journal.due(total):
            whole = step.where.direct and step.operands[0].tensor.dim()
            evidence = f"`{first.name}` stayed on the CPU, and `forward` copied it to the GPU {_times(total)}"
            marks = [*_marks(roots), (site, "copied to the GPU")]
            journal.observe(
                "GPU104", marks, evidence, ALONE if whole else SUPPORT, _callers(roots), **_path()
            )
    elif any(root.kind == "sizes" for root in roots):
        _created_then_moved(step, block, [root for root in roots if root.kind == "sizes"])


def _path() -> dict[str, Any]:
    """The calls that lead here, innermost first, for gpulint to see whether the result is kept."""
    return {"path": [site.span() for site in sites.stack()], "forward": bool(thread.forward)}


def _created_then_moved(step: Step, block: Block, roots: list[Root]) -> None:
    site, first = step.where.site, roots[0]
    total = journal.count("moved", first.stack[0], site)
    newest = first.serial == first.stack[0].made and journal.count("moved at once", first.stack[0], site)
    if not journal.due(total) or site is None:
        return
    if not thread.forward and (not step.where.direct or (total == 1 and site.code.co_name in _RUN_ONCE)):
        return
    if thread.forward:
        repeated = all(root.forward == thread.forward for root in roots)
    else:
        # Made for this very move, and not by some function that stands in for a data set.
        same_call = first.frame == step.where.frame or site.span()[1] in [at.span()[1] for at in first.stack]
        repeated = newest >= _HOT and same_call and first.serial >= total
    wasted = block.from_sizes and not block.host_reads and step.where.direct
    size = step.operands[0].tensor.numel()
    evidence = f"{size} elements were made on the CPU and then copied to the GPU, {_times(total)}"
    marks = [*_marks(roots), (site, "copied to the GPU")]
    weight = ALONE if repeated and wasted else SUPPORT
    journal.observe("GPU103", marks, evidence, weight, _callers(roots), **_path())


def _copied_implicitly(step: Step, on_host: list[Operand]) -> None:
    site, downloaded = step.where.site, step.device == HOST
    if not site or not (on_host or downloaded):
        return
    blocks = [step.operands[0].block] if downloaded else [each.block for each in on_host]
    roots = list(dict.fromkeys(root for block in blocks for root in block.roots))
    if blame.lifting and not any(root.blamed for root in roots):
        return
    total = journal.count("implicit", site, roots[0].stack[0] if roots else None)
    if not journal.due(total):
        return
    if downloaded:  # Outside `forward`, this is how results are collected.
        avoidable = any(root.kind == "sizes" and root.forward == thread.forward != 0 for root in roots)
    else:  # Host data has to be copied somehow, and outside `forward` an assignment is a good way.
        avoidable = any(
            each.tensor.dtype != torch.bool
            if each.name == "indices"
            else thread.forward or each.block.from_sizes
            for each in on_host
        )
    hot = bool(thread.forward) or total >= _REPEATED
    meant = any(root.kind == "chosen" for root in roots) or any(block.pinned for block in blocks)
    weight = ALONE if avoidable and hot and step.where.direct and not meant else SUPPORT
    direction = "from the GPU into a CPU tensor" if downloaded else "a CPU tensor to the GPU"
    evidence = f"{step.title} copied {direction} {_times(total)}"
    code = "GPU104" if roots and roots[0].kind == "stranded" else "GPU102"
    journal.observe(code, [*_marks(roots), (site, "copied here")], evidence, weight, _callers(roots))


def left_forward(tensor: Any) -> None:
    """A module that works on the GPU returned this tensor."""
    block = block_of(tensor)
    roots = [root for root in block.roots if root.forward == thread.forward and root.kind != "chosen"]
    roots = [root for root in roots if root.blamed]
    if block.device == HOST and roots and journal.count("returned", roots[0].stack[0]) == 1:
        evidence = "a CPU tensor was returned by a call whose inputs were on the GPU"
        journal.observe("GPU102", _marks(roots), evidence, SUPPORT, _callers(roots))


def strand(tensor: Any, name: str) -> None:
    """Its module has been moved to the GPU without it."""
    block = block_of(tensor)
    stack = (block.assigned,) if block.assigned else block.roots[0].stack if block.roots else ()
    if block.device == HOST and stack and not any(root.kind == "stranded" for root in block.roots):
        # A test that had been written for the GPU would have asked for another device.
        blamed = not (blame.lifting and any(root.kind == "chosen" for root in block.roots))
        block.roots = (Root("stranded", name, stack, blamed=blamed), *block.roots[: MOST_ROOTS - 1])
