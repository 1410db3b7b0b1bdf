"""Python's builtins, and the parts of its standard library that pass values along."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace

from gpulint.analysis.interpret import instances, operators
from gpulint.analysis.model import classes, containers, names, strings
from gpulint.analysis.model.devices import SymbolKind
from gpulint.analysis.model.guards import as_value
from gpulint.analysis.model.join import join, join_all
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    NONE,
    OTHER_KEYS,
    POSITIVE,
    UNKNOWN,
    Call,
    Class,
    Constant,
    DeviceValue,
    External,
    Instance,
    Mapping,
    Opaque,
    Package,
    Partial,
    Scalar,
    Sequence,
    Slice,
    Super,
    Tensor,
    Value,
    leaves,
    literal,
    sequence,
)
from gpulint.analysis.torch import host_reads, modules
from gpulint.source.python import nodes

Model = Callable[[Machine, Call], Value | None]

_SEQUENCE_TYPES = {"builtins.list", "builtins.tuple"}
_MAPPING_TYPES = ("builtins.dict", "collections.abc.Mapping", "typing.Mapping")
_NAMED_TUPLE = "collections.namedtuple()"


def call(vm: Machine, call: Call) -> Value | None:
    if call.name.startswith("math."):
        return _number(vm, call)
    model = _WITH_ARGUMENTS.get(call.name) if call.arguments else None
    model = model or _ALWAYS.get(call.name)
    return model(vm, call) if model else None


def _node(call: Call) -> nodes.Node:
    return call.node or nodes.Node(call.span.start, call.span.end)


def _number(vm: Machine, call: Call) -> Value:
    results = [
        host_reads.read(vm, one, "__float__", _node(call))
        for one in call.arguments
        if isinstance(one, Tensor)
    ]
    return results[0] if results else Scalar()


def _range(vm: Machine, call: Call) -> Value:
    for bound in call.arguments:
        if isinstance(bound, Tensor):
            host_reads.read(vm, bound, "__index__", _node(call))
    return sequence("iterator", [Scalar()], exact=False)


def _length(vm: Machine, call: Call) -> Value:
    owner = call.arguments[0]
    if isinstance(owner, Sequence) and owner.items.exact and owner.kind != "list":
        return Constant(len(owner.items.members))
    return POSITIVE if isinstance(owner, Sequence) and owner.is_filled else Scalar()


def _text(vm: Machine, call: Call) -> Value:
    value = call.arguments[0]
    host_reads.show(vm, [value], _node(call))
    if isinstance(value, Constant):
        return Constant(str(value.value))
    return value if isinstance(value, DeviceValue) else Scalar("text")


def _print(vm: Machine, call: Call) -> Value:
    host_reads.show(vm, call.arguments, _node(call))
    return NONE


def _collection(vm: Machine, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    kind = {"tuple": "tuple", "set": "set", "frozenset": "set"}.get(name, "list")
    if not call.arguments:
        return containers.new_sequence(vm, kind, [], exact=not call.spread)
    items = containers.items_of(vm, call.arguments[0], call.span)
    members = items.members[::-1] if name == "reversed" else items.members
    return containers.new_sequence(vm, kind, members, items.exact and kind != "set" and name != "sorted")


def _dictionary(vm: Machine, call: Call) -> Value:
    result = Mapping({})
    for other in *call.arguments, Mapping(dict(call.keywords)), *[UNKNOWN] * call.open_keywords:
        containers.update_mapping(vm, result, other)
    return result


def _default_dictionary(vm: Machine, call: Call) -> Value:
    return Mapping({OTHER_KEYS: vm.call(call.arguments[0], Call(call.span, []))})


def _zip(vm: Machine, call: Call) -> Value:
    if call.spread:  # `zip(*rows)` gives the columns
        row = join_all(call.spread.items.members)
        items = containers.items_of(vm, row, call.span)
        return sequence("iterator", [sequence("tuple", [one], False) for one in items.members], items.exact)
    sources = (
        [sequence("iterator", [Scalar()], False), call.arguments[0]] if _counts(call) else call.arguments
    )
    columns = [containers.unrolled(source) for source in call.arguments]
    if columns and all(columns):
        rows = list(zip(*filter(None, columns), strict=False))
        numbered = [(Constant(index), *row) for index, row in enumerate(rows)] if _counts(call) else rows
        return sequence("iterator", [sequence("tuple", row) for row in numbered])
    return containers.zipped(sources)


def _counts(call: Call) -> bool:
    return call.name == "builtins.enumerate"


def _enumerate(vm: Machine, call: Call) -> Value:
    if len(call.values()) == 1:
        return _zip(vm, call)
    return containers.zipped([sequence("iterator", [Scalar()], False), call.arguments[0]])


def _map(vm: Machine, call: Call) -> Value:
    function, *sources = call.arguments
    members = containers.unrolled(sources[0]) if len(sources) == 1 else None
    rows = [[one] for one in members] if members else [[vm.element(source, call.span) for source in sources]]
    return sequence(
        "iterator", [vm.call(function, Call(call.span, row, node=call.node)) for row in rows], bool(members)
    )


def _chain(vm: Machine, call: Call) -> Value:
    members = [one for source in call.arguments for one in containers.items_of(vm, source, call.span).members]
    return containers.new_sequence(vm, "iterator", members, exact=False)


def _selection(vm: Machine, call: Call) -> Value:
    """Some of the members of an iterable, which comes after the test if there is one."""
    source = call.get(0 if call.name == "itertools.islice" else 1) or UNKNOWN
    if not isinstance(source, Sequence | Instance):
        return source if isinstance(source, External) and call.name == "itertools.islice" else UNKNOWN
    members = containers.items_of(vm, source, call.span).members
    # A test may be there to keep out just the one that is on the host.
    return sequence("iterator", [containers.any_of(members)], exact=False)


def _flattened(vm: Machine, call: Call) -> Value:
    return sequence("iterator", [vm.element(_next(vm, call), call.span)], exact=False)


def _import_module(vm: Machine, call: Call) -> Value | None:
    name = literal(call.get(0))
    module = names.dotted(vm, call.span.path, name) if isinstance(name, str) else None
    return module if isinstance(module, Package) else None


def _next(vm: Machine, call: Call) -> Value:
    return vm.element(call.arguments[0], call.span)


def _sum(vm: Machine, call: Call) -> Value:
    start = call.get(1, "start") or Scalar()
    return operators.binary(vm, "+", start, vm.element(call.arguments[0], call.span), _node(call))


def _extreme(vm: Machine, call: Call) -> Value:
    values = call.arguments if len(call.arguments) > 1 else [vm.element(call.arguments[0], call.span)]
    if all(isinstance(value, (Constant, Scalar)) for value in values):
        return Scalar()
    compared = next((value for value in values[::-1] if isinstance(value, Tensor)), None)
    if compared and len(values) > 1:
        host_reads.read(vm, compared, "__bool__", _node(call))
    return join_all(value for value in values if not isinstance(value, Constant))


def _isinstance(vm: Machine, call: Call) -> Value:
    value, kinds = call.arguments[0], call.get(1) or UNKNOWN
    tested = leaves(kinds)
    spelt = {kind.name for kind in tested if isinstance(kind, External)}
    # Lists and tuples are not always told apart, so only a test for both is decided.
    if isinstance(value, Sequence) and value.kind in ("list", "tuple") and spelt >= _SEQUENCE_TYPES:
        return as_value(True)
    outcomes = {_is_a(vm, value, kind) for kind in tested} if tested else {None}
    return as_value(True if True in outcomes else None if None in outcomes else False)


def _is_a(vm: Machine, value: Value, kind: Value) -> bool | None:
    name = kind.name if isinstance(kind, External) else ""
    if name.startswith("torch.fx."):
        return False  # the analysis is of an eager run
    if (
        name.startswith("numpy.")
        and isinstance(value, (Tensor, Opaque))
        and value.device.strength > SymbolKind.ARGUMENT
    ):
        return False
    if isinstance(value, Tensor) and not value.optional:
        return True if name == "torch.Tensor" else False if name.startswith(("builtins.", "numpy.")) else None
    if name == "torch.Tensor" and isinstance(value, (Constant, Sequence, Mapping, Instance)):
        return False
    if isinstance(value, Mapping | Sequence) and name in _MAPPING_TYPES:
        return isinstance(value, Mapping)
    if isinstance(value, Constant) and name in (
        "builtins.str",
        "builtins.list",
        "builtins.tuple",
        "builtins.dict",
    ):
        return name == "builtins.str" and isinstance(value.value, str)
    if isinstance(value, Instance) and value.of and isinstance(kind, Class):
        return kind in classes.lineage_of(vm, value.of) or None
    return None


def _attribute_name(value: Value | None) -> str | None:
    """With `{}` for the parts that are not known, so that the same spelling finds the same attribute."""
    name = strings.text_pattern(value) if value else "{}"
    return None if name == "{}" else name


def _getattr(vm: Machine, call: Call) -> Value:
    owner, name = call.arguments[0], _attribute_name(call.get(1))
    if name is None:
        return Opaque(owner.device) if isinstance(owner, Opaque) else UNKNOWN
    value, default = vm.attribute(owner, name, call.span), call.get(2)
    return join(value, default) if default and isinstance(value, Opaque) else value


def _setattr(vm: Machine, call: Call) -> Value:
    owner, name, value = call.arguments[0], _attribute_name(call.get(1)), call.get(2) or UNKNOWN
    is_moved = isinstance(value, Tensor | Opaque) and bool(value.device.moved_from)
    if name is None and isinstance(owner, Instance) and (is_moved or not vm.frame.in_setup):
        with vm.store.permanently():  # the tests around it pick the tensors, so no path keeps one
            modules.forget_host_tensors(vm, owner.attributes)
    vm.set_attribute(owner, name or f"<{call.span.start}>", value, call.span)
    return NONE


def _variables(vm: Machine, call: Call) -> Value | None:
    if isinstance(owner := call.arguments[0], Instance):
        modules.forget_host_tensors(vm, owner.attributes)
    return None


def _namespace(vm: Machine, call: Call) -> Value | None:
    return None if call.open_keywords else Instance(None, "", False, call, dict(call.keywords))


def _super(vm: Machine, call: Call) -> Value:
    function = vm.frame.function
    if not function or not function.owner or not function.node.parameters:
        return UNKNOWN
    after = call.get(0)
    receiver = vm.evaluate(nodes.Name(call.span.start, call.span.end, function.node.parameters[0].name))
    return Super(receiver, after if isinstance(after, Class) else function.owner)


def _type(vm: Machine, call: Call) -> Value:
    value = call.arguments[0]
    return value.of if isinstance(value, Instance) and value.of else UNKNOWN


def _partial(vm: Machine, call: Call) -> Value:
    if call.spread:
        return UNKNOWN
    return Partial(call.arguments[0], tuple(call.arguments[1:]), call.keywords, call.open_keywords)


def _copy(vm: Machine, call: Call) -> Value:
    value = call.arguments[0]
    if isinstance(value, Instance):
        return modules.duplicate(value)
    if isinstance(value, (Sequence, Mapping)):
        value = copy(value)
        value.cells = dict(value.cells)
    return value


def _named_tuple_class(vm: Machine, call: Call) -> Value | None:
    spelt = [literal(one) for one in leaves(call.get(1, "field_names") or UNKNOWN)]
    if not all(isinstance(one, str) for one in spelt):
        return None
    return Partial(External(_NAMED_TUPLE), (Constant(" ".join(map(str, spelt)).replace(",", " ")),))


def _named_tuple(vm: Machine, call: Call) -> Value:
    fields, *given = call.arguments
    return instances.named_tuple(str(literal(fields)).split(), replace(call, arguments=given))


def _slice(vm: Machine, call: Call) -> Value:
    bounds = [NONE, *call.arguments] if len(call.arguments) == 1 else call.arguments
    lower, upper, step = (*bounds, NONE)[:3]
    return Slice((lower, upper, step))


def _first(vm: Machine, call: Call) -> Value:
    return call.arguments[0]


def _scalar(vm: Machine, call: Call) -> Value:
    return Scalar()


def _builtins(model: Model, words: str) -> dict[str, Model]:
    return {word if "." in word else f"builtins.{word}": model for word in words.split()}


_ALWAYS = {
    **_builtins(_collection, "list tuple set frozenset sorted reversed collections.deque"),
    **_builtins(_dictionary, "dict collections.OrderedDict"),
    **_builtins(_number, "int float bool round"),
    **_builtins(_namespace, "types.SimpleNamespace"),
    **_builtins(_print, "print"),
    **_builtins(_range, "range itertools.count tqdm.trange tqdm.auto.trange"),
    **_builtins(_scalar, "hasattr callable issubclass id any all"),
    **_builtins(_super, "super"),
    **_builtins(lambda vm, call: External("functools.update_wrapper"), "functools.wraps"),
    **_builtins(_zip, "zip"),
}
_WITH_ARGUMENTS = {
    **_builtins(_chain, "itertools.chain"),
    **_builtins(_copy, "copy.copy copy.deepcopy"),
    **_builtins(_default_dictionary, "collections.defaultdict"),
    **_builtins(_enumerate, "enumerate"),
    **_builtins(_extreme, "min max"),
    **_builtins(
        _first,
        "abs iter functools.update_wrapper itertools.cycle tqdm.tqdm tqdm.auto.tqdm tqdm.notebook.tqdm",
    ),
    **_builtins(_flattened, "itertools.chain.from_iterable"),
    **_builtins(_import_module, "importlib.import_module"),
    **_builtins(_selection, "filter itertools.filterfalse itertools.islice itertools.takewhile"),
    **_builtins(_getattr, "getattr"),
    **_builtins(_isinstance, "isinstance"),
    **_builtins(_length, "len"),
    **_builtins(_map, "map"),
    **_builtins(_named_tuple, _NAMED_TUPLE),
    **_builtins(_named_tuple_class, "collections.namedtuple"),
    **_builtins(_next, "next"),
    **_builtins(_partial, "functools.partial"),
    **_builtins(_setattr, "setattr"),
    **_builtins(_slice, "slice"),
    **_builtins(_sum, "sum"),
    **_builtins(_text, "str repr"),
    **_builtins(_type, "type"),
    **_builtins(_variables, "vars"),
    **_builtins(lambda vm, call: call.arguments[-1], "typing.cast"),
    **_builtins(
        lambda vm, call: as_value(_is_a(vm, call.arguments[0], External("torch.Tensor"))), "torch.is_tensor"
    ),
}
