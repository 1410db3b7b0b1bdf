"""Decides when a value of unknown type is a tensor: from annotations, and from how a function uses it."""

from __future__ import annotations

from functools import cache

from gpulint.analysis.model import names
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, SymbolKind, symbolic
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    MODULE_DEVICE,
    OTHER_KEYS,
    SOME,
    UNKNOWN,
    DeviceValue,
    DType,
    External,
    Function,
    Instance,
    Mapping,
    Opaque,
    Scalar,
    Tensor,
    Value,
    accelerator_among,
    literal,
    sequence,
)
from gpulint.knowledge import table
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import Span

SUGGESTED, PROVED, DEVICE_READ, SHAPED = 1, 2, 4, 8
USES_NUMPY = "<numpy>"  # a key among a function's evidence

_NO_PUNCTUATION = str.maketrans(dict.fromkeys("[](),|'\"", " "))
_DEVICES = frozenset({"torch.device", "torch.types.Device", "Device"})
_SEQUENCES = frozenset({"List", "list", "Tuple", "tuple", "Sequence", "Iterable"})
_MAPPINGS = frozenset({"Dict", "dict", "Mapping", "OrderedDict"})
_WRAPPERS = frozenset({"Optional", "Union", "None"})


@cache
def attribute_evidence(uses_numpy: bool) -> dict[str, int]:
    """What reading each attribute says about its owner."""
    words = table("operations")["evidence"]
    found = dict.fromkeys(words["tensor"].split(), PROVED) | {"device": DEVICE_READ}
    if not uses_numpy:
        found |= dict.fromkeys(words["array"].split(), PROVED) | dict.fromkeys(
            words["weak"].split(), SUGGESTED
        )
        found |= {name: found[name] | SHAPED for name in ("shape", "size")}
    return found


def evidence_in(vm: Machine, function: nodes.Function, path: str) -> dict[str, int]:
    """For each variable or attribute path, what the function's use of it says."""
    return vm.memo(_evidence, function, vm.project.derived(lowered, path))


def _evidence(function: nodes.Function, module: nodes.Module) -> dict[str, int]:
    numpy = tuple(f"{name}." for name in module.numpy_names)
    uses_numpy = any(used.startswith(numpy) for used in function.paths)
    found, meaning = {USES_NUMPY: 1} if uses_numpy else {}, attribute_evidence(uses_numpy)
    for used in function.paths:
        owner, _, name = used.rpartition(".")
        if name in meaning:
            found[owner] = found.get(owner, 0) | meaning[name]
    return found


def chosen(vm: Machine, name: str, span: Span) -> Device:
    """The device of a value whose `.device` is read, when nothing else is known of it.

    Only the checked file's own reads count: a library asks whatever it is given, a host script's values too.
    Nor do those of a module that is running on the host.
    """
    if span.path != vm.facts.path or (vm.frame.in_step and any(map(runs_on_host, vm.frame.stack()))):
        return UNKNOWN_DEVICE
    return symbolic(SymbolKind.CHOSEN, name, span)


def runs_on_host(frame: Frame) -> bool:
    """Whether it is a step of a module that nothing has moved."""
    receiver = frame.call.get(0) if frame.call and frame.in_step else None
    device = receiver.attributes.get(MODULE_DEVICE) if isinstance(receiver, Instance) else None
    return device is not None and device.is_host


def as_tensor(vm: Machine, value: Value, span: Span, proved: bool = True) -> Tensor:
    """A value that is known to be a tensor, as one."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Opaque):
        if value.tensor is None:
            rank = SOME if value.likely_tensor or value.device.strength >= SymbolKind.INPUT else None
            value.tensor = Tensor(
                value.device, vm.storage(span), rank, optional=True, guessed=True, notes=value.notes
            )
            value.tensor.storage.born = 0
        value.tensor.guessed &= not proved
        return value.tensor
    return Tensor(
        library_result_device(vm, value),
        vm.storage(span),
        optional=True,
        guessed=not proved,
        notes=value.notes,
    )


def is_likely_tensor(vm: Machine, value: Value) -> bool:
    """Whether a value of unknown type is a tensor, given that it is computed with one."""
    if isinstance(value, Opaque):
        is_proved = value.tensor is not None and not value.tensor.guessed
        return value.likely_tensor or value.has_dtype or is_proved
    # In a step, a library's object that is called with a tensor is a layer.
    is_output = isinstance(value, External) and value.name.endswith("()()") and vm.frame.in_step
    return is_output and library_result_device(vm, value).strength >= SymbolKind.INPUT


def library_result_device(vm: Machine, value: Value, depth: int = 2) -> Device:
    """A library is taken to answer on the device of the tensors that it is given."""
    if not isinstance(value, External) or not value.made_by or value.name.startswith("numpy."):
        return UNKNOWN_DEVICE
    given = value.made_by.values()
    if "return_tensors" in value.made_by.keywords or any(may_redirect(vm, one) for one in given):
        return UNKNOWN_DEVICE
    device = accelerator_among(
        [one for one in given if isinstance(one, Tensor) or (isinstance(one, Opaque) and one.likely_tensor)]
    )
    if device is UNKNOWN_DEVICE and depth and given:
        return library_result_device(vm, given[0], depth - 1)
    return device


def may_redirect(vm: Machine, argument: Value) -> bool:
    """Whether an argument may make unknown code answer on the host: its name, or a function that moves."""
    if isinstance(argument, Function):
        return vm.uses(argument.node, ".cpu .to .numpy .tolist")
    return literal(argument) == "cpu" or (isinstance(argument, DeviceValue) and argument.device.is_host)


def promoted(vm: Machine, value: Value, evidence: int, node: nodes.Expression) -> Value:
    """`value`, as read at a path for which the present function has evidence."""
    if isinstance(value, Tensor):
        if value.rank is None and evidence & SHAPED and not value.device.is_host:
            value.rank = SOME
        return value
    if isinstance(value, Opaque):
        if value.likely_number and value.tensor is None:
            return value  # the evidence may be about what the variable holds later
        if value.is_guess and not (value.tensor or value.likely_tensor or _is_told_from(vm, node)):
            return value  # or about what it held earlier
        if value.is_guess and not (value.tensor or value.likely_tensor) and _may_be_array(vm, evidence):
            return value
        if evidence & DEVICE_READ and value.device.is_open and value.tensor is None:
            value.device = chosen(vm, nodes.path_of(node), vm.span(node))
        return promoted(vm, as_tensor(vm, value, vm.span(node), bool(evidence & PROVED)), evidence, node)
    if value is UNKNOWN:
        return promoted(vm, Opaque(), evidence, node)
    return library_tensor(vm, value, evidence, vm.span(node)) or value


def _may_be_array(vm: Machine, evidence: int) -> bool:
    """A `.shape` says little in a function that has no word of torch."""
    function = vm.frame.function
    if function is None or vm.frame.in_step or evidence & DEVICE_READ:
        return False
    return not vm.uses(function.node, _words_of_torch())


@cache
def _words_of_torch() -> str:
    methods = (*table("operations")["evidence"]["tensor"].split(), "to", "cuda", "cpu", "numpy")
    return " .".join(("torch.*", *methods))


def _is_told_from(vm: Machine, node: nodes.Expression) -> bool:
    """Whether the present function uses a variable as a tensor at this place, or after it."""
    function = vm.frame.function.node if vm.frame.function else vm.module
    return vm.memo(_last_telling_uses, function).get(nodes.path_of(node), -1) >= node.start


def _last_telling_uses(function: nodes.Function | nodes.Module) -> dict[str, int]:
    telling = attribute_evidence(uses_numpy=False)
    uses = (
        one for one in nodes.walk(function.body) if isinstance(one, nodes.Attribute) and one.name in telling
    )
    return {nodes.path_of(one.owner): one.start for one in sorted(uses, key=lambda one: one.start)}


def library_tensor(vm: Machine, value: Value, evidence: int, span: Span) -> Tensor | None:
    """What a library gave for a tensor that may be on a GPU, if `evidence` makes it a tensor too."""
    if not isinstance(value, External) or not value.made_by:
        return None
    strength = library_result_device(vm, value).strength
    if evidence & PROVED and strength:
        return as_tensor(vm, value, span)
    is_own_kind = value.name.startswith(("builtins.", "torch.distributions."))
    if evidence & SUGGESTED and strength >= SymbolKind.INPUT and vm.frame.in_step and not is_own_kind:
        return as_tensor(vm, value, span, proved=False)
    return None


def _type_names(vm: Machine, annotation: nodes.Expression) -> tuple[list[str], bool]:
    """The types in an annotation, in their order; and whether it has a `|`."""
    if (key := (_type_names, annotation)) not in vm.cache:
        parts, is_union = vm.memo(_annotation_parts, annotation)
        words = (one if isinstance(one, str) else _type_name(vm, one) for one in parts)
        plain = (word.removeprefix("typing.") for word in words if word != "...")
        vm.cache[key] = [word for word in plain if word not in _WRAPPERS], is_union
    found: tuple[list[str], bool] = vm.cache[key]
    return found


def _annotation_parts(annotation: nodes.Expression) -> tuple[list[str | nodes.Expression], bool]:
    parts: list[str | nodes.Expression] = []
    is_union, pending = False, list[nodes.Node]([annotation])
    while pending:
        node = pending.pop()
        if isinstance(node, (nodes.Name, nodes.Attribute)):
            parts.append(node)
        elif isinstance(node, nodes.Constant) and isinstance(node.value, str):
            is_union |= "|" in node.value
            parts += node.value.translate(_NO_PUNCTUATION).split()
        else:
            is_union |= isinstance(node, nodes.Binary)
            pending += sorted(nodes.children(node), key=lambda one: -one.start)
    return parts, is_union


def _type_name(vm: Machine, node: nodes.Expression) -> str:
    name = names.external_name(vm, vm.frame.scope, node)
    return name if name.startswith(("torch.", "numpy.")) else nodes.path_of(node)


@cache
def _is_tensor_type(name: str) -> bool:
    library, _, last = name.rpartition(".")
    is_named_so = last == "Parameter" or (last.endswith("Tensor") and last[0].isupper())
    return is_named_so and library in ("", "torch", "torch.cuda", "torch.nn", "nn")


def names_a_tensor(vm: Machine, annotation: nodes.Expression | None) -> bool:
    return annotation is not None and any(map(_is_tensor_type, _type_names(vm, annotation)[0]))


def annotated(vm: Machine, value: Opaque, annotation: nodes.Expression) -> Value:
    """What an annotation in the present frame's file makes of a value of unknown type."""
    words, is_union = _type_names(vm, annotation)
    kinds, span = set(words), vm.span(annotation)
    tensors = set(filter(_is_tensor_type, kinds))
    if not words:
        return value
    if kinds == tensors:
        return as_tensor(vm, value, span)
    if tensors and kinds - tensors <= _SEQUENCES and words[0] in _SEQUENCES and not is_union:
        nested = sum(word in _SEQUENCES for word in words) > 1
        return value if nested else sequence("list", [as_tensor(vm, Opaque(value.device), span)], exact=False)
    if tensors and words[0] in _MAPPINGS and kinds - tensors <= {words[0], "str"}:
        return Mapping({OTHER_KEYS: as_tensor(vm, Opaque(value.device), span)})
    return _plain_type(value, words, span)


def _plain_type(value: Opaque, words: list[str], span: Span) -> Value:
    kinds = set(words)
    if kinds <= {"int", "float", "bool"}:
        return Scalar(notes=value.notes)
    if kinds == {"str"}:
        return Scalar("text")
    if kinds & _DEVICES and kinds <= _DEVICES | {"str", "int"}:
        return DeviceValue(symbolic(SymbolKind.CHOSEN, "", span))
    if kinds == {"torch.dtype"}:
        return DType(None)
    if words[0] in _SEQUENCES and kinds - _SEQUENCES in ({"int"}, {"float"}):
        member = sequence("list", [Scalar()], exact=False) if words[1] in _SEQUENCES else Scalar()
        return sequence("list", [member], exact=False)
    if all(word.endswith(("DataLoader", "Dataset", "Image.Image")) for word in kinds):
        return Opaque(notes=value.notes)
    if all(word.endswith(("ndarray", "NDArray", "np.array", "numpy.array")) for word in kinds):
        return External("numpy.ndarray()", notes=value.notes)
    return value
