"""Batches on their way from a loader into a model, where the interpreter itself loses sight of them."""

from __future__ import annotations

from gpulint.analysis.domains.shapes.benchmarking import spread_over
from gpulint.analysis.domains.shapes.events import Cause
from gpulint.analysis.domains.shapes.notes import Shape, axis_at, integer, shape_of, varying_shape
from gpulint.analysis.domains.shapes.steps import ShapeTracker
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes
from gpulint.analysis.model.notes import without
from gpulint.analysis.model.values import (
    Call,
    External,
    Fact,
    Function,
    Instance,
    Opaque,
    Sequence,
    Tensor,
    Value,
    leaves,
    mapped,
    noted,
)
from gpulint.analysis.torch import layers
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_LOADER = "torch.utils.data.DataLoader"


@frozen
class Prepared(Fact):
    """A loader that Accelerate or Fabric has wrapped, to put each batch on the device."""

    loader: Value


@frozen
class ByLength(Fact):
    """A batch that has been sorted by the size of its samples."""

    longest: Shape
    is_of_field: bool  # the key measures `sample[0]`, and not the sample itself

    def marked(self, sample: Value) -> Value:
        """Parts that are known to be of a fixed size stay so."""
        shape = self.longest
        if self.is_of_field and not isinstance(sample, Sequence):  # a field is taken as a first axis is
            shape = shape.moved(lambda axis: axis.shifted(0, 1)) or shape
        return mapped(sample, lambda part: noted(part, shape) if (shape_of(part) or shape).source else part)


class Batches(ShapeTracker):
    def called(self, call: Call, result: Value) -> Value:
        if call.name in ("builtins.max", "builtins.sorted", ".sort") and (longest := self._longest_by(call)):
            if call.name == "builtins.max":
                return longest.marked(result)
            ordered = call.receiver if call.name == ".sort" else result
            if isinstance(ordered, Sequence):
                ordered.notes += (longest,)
        if call.name in knowledge.names("libraries", "wrappers", "placing"):
            for given, placed in zip(call.arguments, leaves(result, 1), strict=False):
                if isinstance(given, External) and given.name == _LOADER + "()":
                    placed.notes += (Prepared(given),)
        return result

    def _longest_by(self, call: Call) -> ByLength | None:
        """The shape of the sample that a `key` which measures samples puts at one end."""
        key, dimension, is_of_field = call.keywords.get("key"), None, False
        for node in nodes.walk(key.node.body if isinstance(key, Function) else []):
            match node:
                case nodes.Call(callee=nodes.Name(name="len")):
                    dimension = 0
                case (
                    nodes.Call(callee=nodes.Attribute(name="size"), arguments=[nodes.Argument(value=index)])
                    | nodes.Subscript(owner=nodes.Attribute(name="shape"), index=index)
                ) if self.vm.spelling(index).lstrip("-").isdigit():
                    dimension = int(self.vm.spelling(index))
                case nodes.Subscript(index=nodes.Constant(value=int())):
                    is_of_field = True
        if isinstance(key, External) and key.name == "builtins.len":
            dimension = 0
        is_batch = self.steps.is_repeated if call.name == "builtins.max" else self.steps.is_collating
        if dimension is None or not is_batch(call.span):
            return None
        source = self.steps.source(call.span, Cause.LONGEST)
        return ByLength(self.steps.varying(source, [axis_at(dimension)]), is_of_field)

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        ordered = operands[0].note(ByLength) if operator == "[]" and operands[0].notes else None
        if ordered and integer(operands[1]) in (0, -1):
            return ordered.marked(result)
        return result

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        if (
            isinstance(source, Instance)
            and (made := self.steps.base_inits.get(source))
            and self._is_loader(source)
        ):
            given = {name: one for name, one in source.attributes.items() if name == "collate_fn"}
            whole = Call(
                made.span, made.arguments, made.keywords | given, made.node, open_keywords=made.open_keywords
            )
            batch = self.vm.element(self.vm.call(External(_LOADER), whole), span)
            return batch if varying_shape([batch]) else element
        if not (isinstance(source, Opaque) and (prepared := source.note(Prepared))):
            return element
        batch = self.vm.element(prepared.loader, span)
        return (
            layers.scattered(batch, source.device) if varying_shape([batch]) else without(element, Prepared)
        )

    def _is_loader(self, instance: Instance) -> bool:
        """A subclass that iterates as `DataLoader` does."""
        cls = instance.of
        return bool(
            cls
            and _LOADER in classes.external_bases(self.vm, cls)
            and not classes.member_of(self.vm, cls, "__iter__")
        )

    def function_entered(self, function: Function, call: Call) -> None:
        """A model that is given `**tokens` has the tokens as its first parameter."""
        frame = self.vm.frame
        if not (call.open_keywords and frame.in_step and frame.caller and len(call.arguments) == 1):
            return
        shape = varying_shape(spread_over(self.vm, call, frame.caller.scope))
        if shape and shape.source and shape.source.cause is Cause.TOKENS:
            for parameter in function.node.parameters[1:2]:
                if isinstance(value := frame.scope.cells[parameter.name], Opaque | Tensor):
                    frame.scope.cells[parameter.name] = noted(value, shape)
