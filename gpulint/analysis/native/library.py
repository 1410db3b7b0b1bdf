"""What calls into CUDA, its libraries and PyTorch do."""

from __future__ import annotations

from dataclasses import dataclass

from gpulint.analysis.native.context import Context
from gpulint.analysis.native.devices import Devices
from gpulint.analysis.native.launches import Launches
from gpulint.analysis.native.memory import Memory
from gpulint.analysis.native.names import Row
from gpulint.analysis.native.precision import MATH, STREAM, Precision
from gpulint.analysis.native.streams import Streams, Work
from gpulint.analysis.native.values import (
    Address,
    Kind,
    Object,
    Point,
    Setting,
    Value,
    is_kind,
    memory_of,
    objects,
    options,
)
from gpulint.source.native.nodes import last_name


@dataclass
class Call:
    point: Point
    name: str  # as written
    arguments: list[Value]

    def at(self, position: int, omitted: Value = None) -> Value:
        return self.arguments[position] if -len(self.arguments) <= position < len(self.arguments) else omitted


class Library:
    """Each method that takes a call and a row is an `effect` of the table."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.streams = Streams(context)
        self.launches = Launches(context)
        self.devices = Devices(context)
        self.memory = Memory(context)
        self.precision = Precision(context)

    def apply(self, call: Call, row: Row) -> Value:
        result: Value = getattr(self, row["effect"])(call, row)
        if "out" not in row:
            return result
        self._write_through(call.at(row["out"]), result)
        return None

    def _write_through(self, pointer: Value, value: Value) -> None:
        for option in options(pointer):
            if isinstance(option, Address):
                self.context.state.store[option.location] = value
            elif isinstance(option, Object):
                self.context.state.store[option, "*"] = value

    def _made(self, kind: Kind, call: Call) -> Object:
        return Object(kind, made=call.point, unguarded=not self.context.state.selected)

    def current_stream(self) -> Value:
        return self.context.state.current or Object(Kind.CURRENT_STREAM)

    def run(self, call: Call, form: str, stream: Value, data: list[Value], what: str = "") -> Work:
        """Work that executes code on the current device."""
        work = self.streams.add(call.point, what or f"`{call.name}`", form, stream, data)
        self.devices.work(work, [stream, *data])
        return work

    def host_waits(self, stream: Value, point: Point | None = None) -> None:
        self.streams.host_waits(stream)
        self.memory.host_waits(stream, point)

    def start_kernel(self, call: Call, kernel: Value, stream: Value, data: list[Value], row: Row) -> Object:
        name = last_name(kernel) if isinstance(kernel, str) else ""
        self.run(call, "launch", stream, data, f"`{name}`" if name else "the kernel")
        shared = any(block.kind is not Kind.TENSOR for value in data for block, _ in memory_of(value))
        if isinstance(kernel, str) and (shared or self.context.unit.variables):
            found = self.context.symbols.functions(kernel, self.context.unit)
            self.memory.launch(found[0] if found else None, data, call.point, stream)
        return self.launches.add(call.point, name, remembered=not row.get("driver"))

    def launch(self, call: Call, row: Row) -> Value:
        if "config" in row:
            pointer = call.at(row["config"])
            config = self.context.peek(pointer.location) if isinstance(pointer, Address) else pointer
            stream = self.context.load((config, "stream")) if isinstance(config, Object) else None
        else:
            stream = call.at(row["stream"], 0)
        data: list[Value] = call.arguments[row["arguments"] :] if "arguments" in row else [None]
        status = self.start_kernel(call, call.at(row.get("kernel", 0)), stream, data, row)
        return None if row.get("void") else status

    def enqueue(self, call: Call, row: Row) -> None:
        self.streams.add(call.point, f"`{call.name}`", "async", call.at(row["stream"]), call.arguments)

    def last_error(self, call: Call, row: Row) -> Value:
        return self.launches.last_error(call.point, clears=row.get("clears", False))

    def examine(self, call: Call, row: Row) -> None:
        self.launches.examine(call.at(0))

    def check(self, call: Call, row: Row) -> None:
        self.launches.check()

    def stream(self, call: Call, row: Row) -> Value:
        kind = Kind(row["kind"])
        if kind is Kind.CURRENT_STREAM and self.context.state.current:
            return self.context.state.current
        if "flags" in row:
            flags = call.at(row["flags"])
            non_blocking = flags == 1 or "nonblocking" in str(flags).lower().replace("_", "")
            kind = kind if non_blocking else Kind.BLOCKING_STREAM
        stream = self._made(kind, call)
        # A stream that is asked for by device is right whichever device is current.
        stream.unguarded &= kind is Kind.CURRENT_STREAM and not call.arguments
        return stream

    def use_stream(self, call: Call, row: Row) -> None:
        self.context.state.current = call.at(0) or Object(Kind.GIVEN_STREAM)

    def same(self, call: Call, row: Row) -> Value:
        return call.at(0)

    def policy(self, call: Call, row: Row) -> Value:
        return Object(Kind.POLICY, content=call.at(0, 0))

    def raw_pointer(self, call: Call, row: Row) -> Value:
        pointer = call.at(0)
        return (
            pointer.content
            if isinstance(pointer, Object) and pointer.kind is Kind.DEVICE_ITERATOR
            else pointer
        )

    def device_pointer(self, call: Call, row: Row) -> Value:
        return Object(Kind.DEVICE_ITERATOR, content=call.at(0))

    def copy(self, call: Call, row: Row) -> None:
        target, source = call.at(0), call.at(row.get("source", 1))
        direction = call.at(row["direction"]) if "direction" in row else None
        way = last_name(direction).partition("Memcpy")[2] if isinstance(direction, str) else ""
        if way == "HostToHost":
            return
        on_host = isinstance(target, Address) and target.location[0].kind is Kind.VARIABLE
        on_host |= any(block.kind in (Kind.HOST, Kind.PINNED) for block, _ in memory_of(target))
        to_host = row.get("to") == "host" or way == "DeviceToHost" or (way == "Default" and on_host)
        if "stream" not in row:
            if to_host or way == "DeviceToDevice":
                self.streams.add(call.point, f"`{call.name}`", "blocking", 0, [source])
            if way != "DeviceToDevice":
                self.streams.host_waits(0)
                self.memory.host_waits(0 if self._all_private() else None, call.point)
            return
        stream = call.at(row["stream"], 0)
        self.streams.add(
            call.point, f"`{call.name}`", "async", stream, [source] if to_host else [target, source]
        )
        if to_host or any(block.kind is Kind.MANAGED for block, _ in memory_of(target)):
            self.memory.start(target, "download", call.point, stream)
        elif any(block.kind is Kind.PINNED for block, _ in memory_of(source)):
            self.memory.start(source, "upload", call.point, stream)

    def _all_private(self) -> bool:
        """A blocking copy waits for the default stream, and so for any but one made non-blocking."""
        in_flight = self.context.state.in_flight
        return all(
            is_kind(stream, Kind.PRIVATE_STREAM) for pending in in_flight for stream in pending.streams
        )

    def fill(self, call: Call, row: Row) -> None:
        stream = call.at(row["stream"], 0) if "stream" in row else 0
        form = "async" if "stream" in row else "blocking"
        self.streams.add(call.point, f"`{call.name}`", form, stream, call.arguments[:1])
        if form == "async" and any(block.kind is Kind.MANAGED for block, _ in memory_of(call.at(0))):
            self.memory.start(call.at(0), "kernel", call.point, stream)

    def allocate(self, call: Call, row: Row) -> Value:
        block = self._made(Kind(row["kind"]), call)
        block.unguarded &= block.kind is Kind.DEVICE
        return block

    def pin(self, call: Call, row: Row) -> None:
        for block, _ in memory_of(call.at(0)):
            block.kind = Kind.PINNED

    def map(self, call: Call, row: Row) -> None:
        self._write_through(call.at(0), call.at(1))

    def wait(self, call: Call, row: Row) -> None:
        self.launches.host_waits()
        self.host_waits(call.at(row["stream"]) if "stream" in row else None, call.point)

    def capture(self, call: Call, row: Row) -> None:
        """Work on the stream is only recorded from here on, so it needs no wait before it."""
        self.streams.waiting.append(call.at(0))

    def settle(self, call: Call, row: Row) -> None:
        """Freeing waits for the device in practice, and captured work has not been queued at all."""
        self.memory.host_waits(None, None)
        for work in self.streams.works:
            work.ordered_after = True

    def record(self, call: Call, row: Row) -> None:
        self.streams.recorded.update(dict.fromkeys(objects(call.at(0)), call.at(1, 0)))
        self.memory.record(call.at(0), call.at(1, 0))

    def wait_for_event(self, call: Call, row: Row) -> None:
        event = call.at(0)
        recorded = isinstance(event, Object) and event in self.streams.recorded
        self.streams.host_waits(self.streams.recorded.get(event) if isinstance(event, Object) else None)
        self.memory.host_waits_for_event(event, call.point, recorded=recorded)

    def order(self, call: Call, row: Row) -> None:
        waiter, event = call.at(0), call.at(1)
        recorded = isinstance(event, Object) and event in self.streams.recorded
        self.streams.order(waiter, self.streams.recorded.get(event) if isinstance(event, Object) else None)
        for pending in self.memory.behind(event, recorded=recorded):
            pending.streams.append(waiter)

    def select(self, call: Call, row: Row) -> None:
        self.devices.select(call.at(0), call.point)

    def current_device(self, call: Call, row: Row) -> Value:
        return None if self.context.state.selected else Object(Kind.CURRENT_DEVICE)

    def torch_handle(self, call: Call, row: Row) -> Value:
        handle = self._made(Kind.HANDLE, call)
        self.context.state.store[handle, STREAM] = self.current_stream()
        return handle

    def create(self, call: Call, row: Row) -> None:
        handle, store = self._made(Kind.HANDLE, call), self.context.state.store
        self._write_through(call.at(0), handle)
        self.precision.note_made(handle)
        store[handle, STREAM] = Object(Kind.DEFAULT_STREAM, made=call.point)
        if "math" in row:
            store[handle, MATH] = Setting(row["math"], call.point)

    def bind_stream(self, call: Call, row: Row) -> None:
        for handle in objects(call.at(0)):
            self.context.state.store[handle, STREAM] = call.at(1)

    def describe(self, call: Call, row: Row) -> None:
        subjects = objects(call.at(row.get("subject", 0)))
        if "math" in row and all(subject.several and not subject.made for subject in subjects):
            self.precision.forget_math()  # it may be any of them
        for subject in subjects:
            if "dtype" in row:
                self.precision.describe(subject, call.at(row["dtype"]), call.point)
            if "math" in row:
                self.precision.set_math(subject, call.at(row["math"]), call.point)

    def search(self, call: Call, row: Row) -> None:
        results = Object(Kind.SEARCH, made=call.point)
        self.precision.note_made(results)
        for pointer in call.at(row["results"] - 1), call.at(row["results"]):
            self._write_through(pointer, results)

    def compute(self, call: Call, row: Row) -> None:
        handle = call.at(0)
        stream = self.context.peek((handle, STREAM)) if isinstance(handle, Object) else None
        descriptors = [value for value in call.arguments[1:] if not is_kind(value, Kind.HANDLE)]
        self.run(call, "handle", stream, [handle, *descriptors])
        if "operands" in row:
            operands = [call.at(position) for position in row["operands"]]
            self.precision.cudnn_work(call.name, call.at(row["subject"]), operands, call.point)
        elif "subject" in row:
            plain = "Sgemm" in call.name or call.at(-2) in ("CUBLAS_COMPUTE_32F", "CUDA_R_32F")
            if "dtype" not in row or (plain and call.at(row["dtype"]) == "CUDA_R_32F"):
                self.precision.cublas_work(call.name, handle, call.point)
