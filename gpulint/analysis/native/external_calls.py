"""Calls that have no row in the table and no definition in the project: Thrust, CUB, tensors, the unknown."""

from __future__ import annotations

import re

from gpulint.analysis.native.devices import BARE_CUDA
from gpulint.analysis.native.library import Call, Library
from gpulint.analysis.native.names import canonical, in_library, listed, pattern
from gpulint.analysis.native.streams import STREAMS
from gpulint.analysis.native.values import (
    ELEMENT,
    Address,
    Kind,
    Object,
    Value,
    is_kind,
    join,
    memory_of,
    objects,
    options,
)
from gpulint.knowledge import table
from gpulint.source.native.nodes import last_name

_DEVICE_POLICY = re.compile(r"thrust::(?:device|(?:system::)?cuda(?:_cub)?::par(?:_nosync)?)")
_PINNED_OPTIONS = "pinned memory"
_DEVICE_OPTIONS = ("device", "Device", "TensorOptions")


def policy_named(name: str) -> Object | None:
    return Object(Kind.POLICY, content=0) if _DEVICE_POLICY.fullmatch(canonical(name)) else None


def call_function(library: Library, call: Call, *, discarded: bool) -> Value:
    name = canonical(call.name)
    last = last_name(name)
    if policy := policy_named(name):
        return policy
    if name.startswith("thrust::"):
        return _thrust(library, call, last)
    if pattern("names", "cub-algorithms").fullmatch(name):
        return _cub(library, call)
    if last in listed("names", "stops") or (last == "TORCH_CHECK" and call.at(0) == 0):
        library.context.state.live = False
    elif in_library(name) or pattern("names", "harmless").fullmatch(name):
        _touch_arguments(library, call, last)
        if last == "memset" and call.at(1) == 0:
            target = call.at(0)
            for obj in objects(
                library.context.peek(target.location) if isinstance(target, Address) else None
            ):
                library.context.zero_streams(obj, call.point)
        if name in listed("names", "finds-element"):
            return join(Address((block, ELEMENT), partial=True) for block, _ in memory_of(call.at(0)))
        if BARE_CUDA in call.arguments:
            return _on_current_device(library, call, last)
        if name.startswith(("at::", "torch::")) and last.startswith(("empty", "zeros", "ones", "full")):
            return (
                Object(Kind.PINNED, made=call.point)
                if _PINNED_OPTIONS in call.arguments
                else Object(Kind.TENSOR)
            )
    elif _wraps_status(call):
        library.launches.check()
    else:
        unknown_code(library, call, discarded=discarded)
    return None


def _wraps_status(call: Call) -> bool:
    """Whether it is given the result of a CUDA call, as a checking macro from elsewhere is."""
    first = next(iter(call.point.node.children[1:]), None)
    return bool(
        first and first.kind == "call" and re.match(r"cu[a-z]*[A-Z]", canonical(first.children[0].text))
    )


def unknown_code(library: Library, call: Call, *, discarded: bool) -> None:
    """Gives code that cannot be read the benefit of the doubt."""
    name = last_name(call.name)
    if discarded or pattern("names", "may-check").search(name):
        library.launches.check()
    if discarded or pattern("names", "may-wait").search(name):
        library.memory.host_waits(None, None)
    may_name_device = not call.arguments or any(not isinstance(value, int) for value in call.arguments)
    if discarded and may_name_device and not pattern("names", "only-tests").fullmatch(name):
        library.context.state.selected = True
    given_streams = [value for value in call.arguments if is_kind(value, *STREAMS)]
    if pattern("names", "may-wait").search(name) or (discarded and len(given_streams) > 1):
        library.host_waits(None)
    forget(library, call.arguments)


def forget(library: Library, values: list[Value]) -> None:
    """What such code is given may have been changed."""
    context = library.context
    holders = {obj for value in values for obj in objects(value)}
    for option in (option for value in values for option in options(value)):
        if isinstance(option, Address):
            holders.update(objects(context.peek(option.location)))
            context.state.store[option.location] = Object()
    if holders:
        for location in [location for location in context.state.store if location[0] in holders]:
            context.state.store[location] = None


def _touch_arguments(library: Library, call: Call, name: str) -> None:
    if library.context.state.in_flight and not ("printf" in name and "%s" not in call.point.text()):
        for key, access in ("host-reads", "reads"), ("host-writes", "writes"):
            for position in table("native")["names"][key].get(name, ()):
                library.memory.touch_through(call.at(position), call.point.node, access)


def _on_current_device(library: Library, call: Call, name: str) -> Value:
    if name in _DEVICE_OPTIONS:
        return BARE_CUDA if len(call.arguments) == 1 else None
    return Object(Kind.TENSOR, made=call.point, unguarded=not library.context.state.selected)


def _thrust(library: Library, call: Call, name: str) -> Value:
    iterators = [
        block
        for value in call.arguments
        for block, _ in memory_of(value)
        if block.kind is Kind.DEVICE_ITERATOR
    ]
    result = Object(Kind.DEVICE_ITERATOR, content=iterators[0].content) if iterators else None
    if not pattern("names", "thrust-algorithms").fullmatch(name):
        return result if name.startswith("make_") or name.endswith("_iterator") else None
    first = call.at(0)
    if isinstance(first, Object) and first.kind is Kind.POLICY:
        stream = first.content
    elif any(block in iterators for block, _ in memory_of(first)) or (iterators and _first_is_iterator(call)):
        stream = 0
    else:
        _touch_arguments(library, call, name)
        library.memory.host_waits(None, None)
        return result
    library.run(call, "thrust", stream, call.arguments)
    if "nosync" not in call.point.function.text:
        library.host_waits(stream)
    return result if name.startswith(("unique", "remove", "copy", "partition")) else None


def _first_is_iterator(call: Call) -> bool:
    """Without a policy, the first two arguments are the ends of one range."""
    blocks = [{block for block, _ in memory_of(call.at(position))} for position in (0, 1)]
    return (
        bool(blocks[0] & blocks[1])
        or "iterator"
        in call.point.function.unit.expanded.text[
            call.point.node.children[1].start : call.point.node.children[1].end
        ].partition("(")[0]
    )


def _cub(library: Library, call: Call) -> Value:
    if call.at(0) == 0:
        return None  # only asks for the size of the temporary storage
    stream = next((value for value in call.arguments[2:] if is_kind(value, *STREAMS)), None)
    if stream is None and _ends_without_stream(call):
        stream = 0
    library.run(call, "async", stream, call.arguments[2:])
    # CUB reports the last error, which may be an earlier launch's.
    return library.launches.last_error(None, clears=False)


def _ends_without_stream(call: Call) -> bool:
    """Whether the last argument is plainly something else. CUB's overloads make its position no guide."""
    last, node = call.at(-1), call.point.node.children[-1]
    if "stream" in call.point.function.unit.expanded.text[node.start : node.end].lower():
        return False
    if isinstance(last, Object) and last.type.name not in ("", "auto"):
        return last.type.name != "bool" and not (last.type.name == "void" and last.type.pointer)
    from_library = node.kind == "call" and in_library(node.children[0].text)
    return (
        isinstance(last, (int, Address))
        or node.kind in ("binary", "cast", "lambda")
        or from_library
        or is_kind(last, Kind.COUNT)
    )


def call_method(library: Library, call: Call, receiver: Value, *, discarded: bool) -> Value:
    name = call.name
    if name == "cuda" or (name == "to" and BARE_CUDA in call.arguments):
        library.devices.uploaded.update(objects(receiver))
    if name in ("push_back", "emplace_back") and is_kind(call.at(0), Kind.HANDLE):
        for holder in objects(receiver):
            library.context.state.store[holder, ELEMENT] = call.at(0)
    if receiver == BARE_CUDA or BARE_CUDA in call.arguments:
        if name in ("to", "new_empty", "new_zeros") and receiver != BARE_CUDA:
            return _on_current_device(library, call, name)
        return BARE_CUDA if name != "device" or call.arguments == [BARE_CUDA] else None
    if (name == "pinned_memory" and call.at(0) == 1) or receiver == _PINNED_OPTIONS:
        return _PINNED_OPTIONS
    if name == "pin_memory":
        return Object(Kind.PINNED, made=call.point)
    if name == "on" and is_kind(receiver, Kind.POLICY):
        return Object(Kind.POLICY, content=call.at(0))
    if name in listed("names", "views"):
        return _view(receiver, name)
    if is_kind(receiver, Kind.CUTLASS):
        _cutlass(library, call)
        return None
    if name in ("end", "cend"):
        return next((Address((block, ELEMENT)) for block in objects(receiver)), None)
    if name in ("item", "cpu", "clone", "sum", "max", "min", "to", "copy_"):
        return _tensor_method(library, call, receiver)
    _other_method(library, call, receiver, discarded=discarded)
    return None


def _other_method(library: Library, call: Call, receiver: Value, *, discarded: bool) -> None:
    name, memory = call.name, library.memory
    if name in ("record", "block", "synchronize", "query", "wait"):
        _stream_method(library, call, receiver)
    elif pattern("names", "may-wait").search(name):
        library.host_waits(None)
    elif discarded and pattern("names", "may-check").search(name):
        library.launches.check()
    elif discarded and (pattern("names", "may-select").search(name) or is_kind(receiver, Kind.GUARD)):
        library.devices.select(call.at(0), call.point)
    elif name in ("assign", "insert", "write", "append"):
        _touch_arguments(library, call, name)
    elif discarded and is_kind(receiver, Kind.OPAQUE) and name not in ("push_back", "emplace_back", "resize"):
        if not call.arguments or any(is_kind(value, *STREAMS) for value in call.arguments):
            memory.host_waits(None, None)
        forget(library, call.arguments)


def _cutlass(library: Library, call: Call) -> None:
    if call.name in ("run", "operator()"):
        stream = next((value for value in call.arguments if is_kind(value, *STREAMS)), None)
        omitted = not call.arguments or (stream is None and _ends_without_stream(call))
        library.run(call, "async", 0 if omitted else stream, [None], "the CUTLASS operator")


def _view(receiver: Value, name: str) -> Value:
    for obj in objects(receiver):
        if obj.kind is Kind.OPAQUE and ("data_ptr" in name or "accessor" in name):
            obj.kind = Kind.TENSOR
    return receiver


def _tensor_method(library: Library, call: Call, receiver: Value) -> Value:
    name, memory = call.name, library.memory
    if memory.is_in_flight(receiver) and name not in ("copy_", "to"):
        memory.touch_through(receiver, call.point.node, "reads")
        return None
    to_host = name == "to" and "kCPU" in call.arguments
    if to_host and call.at(1) == 1 and len(call.arguments) <= 3:
        result = Object(Kind.PINNED, made=call.point)
        memory.start(result, "download", call.point, library.current_stream())
        return result
    if name == "copy_" and call.at(1) == 1 and is_kind(receiver, Kind.PINNED):
        memory.start(receiver, "download", call.point, library.current_stream())
    elif name in ("item", "cpu") or to_host:
        library.host_waits(library.current_stream())
    elif name == "copy_" and len(call.arguments) == 1:
        memory.host_waits(None, None)
    return Object(Kind.TENSOR) if name in ("clone", "to") and is_kind(receiver, Kind.TENSOR) else None


def _stream_method(library: Library, call: Call, receiver: Value) -> None:
    """The methods of `CUDAStream`, `CUDAEvent` and their likes."""
    stream = call.at(0, library.current_stream())
    if call.name == "record":
        library.record(Call(call.point, call.name, [receiver, stream]), {})
    elif call.name == "block":
        library.order(Call(call.point, call.name, [stream, receiver]), {})
    elif is_kind(receiver, *STREAMS) and call.name == "wait" and call.arguments:
        library.order(Call(call.point, call.name, [receiver, call.at(0)]), {})
    elif is_kind(receiver, *STREAMS):
        library.host_waits(receiver, call.point)
    else:
        library.wait_for_event(Call(call.point, call.name, [receiver]), {})
