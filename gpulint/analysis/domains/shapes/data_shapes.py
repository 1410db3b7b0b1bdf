"""The shapes of data outside torch: files, datasets, transforms, tokenizers, arrays and lists."""

from __future__ import annotations

import re
from copy import copy
from dataclasses import replace

from gpulint.analysis.domains.precision.table import short
from gpulint.analysis.domains.shapes.events import Cause
from gpulint.analysis.domains.shapes.notes import Axis, DynamicSize, Mask, Shape, limit, shape_of, words
from gpulint.analysis.domains.shapes.steps import ShapeTracker
from gpulint.analysis.domains.shapes.tensors import TensorShapes
from gpulint.analysis.domains.switches.networks import Networks
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.notes import without
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    Constant,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Opaque,
    Partial,
    Scalar,
    Sequence,
    Slice,
    Tensor,
    Value,
    children,
    is_none,
    leaves,
    literal,
    noted,
    sequence,
)
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_PIXELS = (Axis(0, -3), Axis(1, -2))  # height, width, channels
_PLANES = (Axis(1, -2), Axis(2, -1))  # channels, height, width
_TIME = (Axis(None, -1),)
_TEXT = ("lower", "upper", "strip", "split")
_LINE = re.compile(r"(?:builtins\.open\(\)\[\]|builtins\.input\(\)|sys\.stdin\[\])(?:\.\w*(?:strip|er)\(\))*")
_IMAGES = "pixel_values"
_AXES = {
    "images": _PIXELS,
    "image_tensors": _PLANES,
    "volumes": (Axis(0, -3), *_PLANES),
    "videos": (Axis(0, -4),),
}


@frozen
class Moved(Fact):
    """A library's transform that has been put on a device."""

    transform: Value


def with_shape(value: Value, shape: Shape | None) -> Value:
    if shape:
        return noted(value, shape)
    return without(copy(value), Shape) if value.note(Shape) else value


class DataShapes(ShapeTracker):
    def called(self, call: Call, result: Value) -> Value:
        name, receiver = call.name, call.receiver
        if name == "torch.utils.data.default_collate":
            return self._collated(result, self.steps.loaders.get(call.span))
        if isinstance(receiver, Instance):
            return self._inherited(receiver, call, result)
        if name.endswith(".encode") and self._encodes_text(call):
            source = self.steps.source(call.span, Cause.TOKENS)
            return noted(result, self.steps.varying(source, [Axis(0, -1)], self.steps.is_per_sample()))
        if name in ("builtins.list", "builtins.bytearray") and call.arguments and call.arguments[0].notes:
            is_text = (
                (shape := shape_of(call.arguments[0])) and shape.source and shape.source.cause is Cause.TOKENS
            )
            return (
                with_shape(result, shape)
                if is_text and not isinstance(call.arguments[0], Sequence)
                else result
            )
        if isinstance(result, Tensor | Constant | Instance) or name.startswith(
            ("builtins.", knowledge.METHOD)
        ):
            return result
        callee = self.vm.tracker(Networks).callee(call)
        if callee and (moved := callee.note(Moved)) and name == ".__call__":
            return self._transform_call(moved.transform, call, result)
        if name in words("transforms", "packages"):
            is_moved = (
                isinstance(receiver, External) and short(name) in ("to", "cuda") and not receiver.note(Shape)
            )
            if is_moved and receiver:
                return noted(result, Moved(receiver))
            is_method = receiver is not None and receiver.note(Shape) is not None
            return self._array_call(call, result) if is_method else self._transform_call(callee, call, result)
        if self._is_tokenizer(call):
            made = callee.made_by if isinstance(callee, External) and "Collator" in name else None
            return with_shape(result, self._tokenized(made or call, call.span))
        if loaded := self._loaded(call, result):
            return loaded
        return self._array_call(call, result)

    def _encodes_text(self, call: Call) -> bool:
        """`text.encode()`, of a text that comes anew at each step and has not just been cut or padded."""
        if isinstance(call.receiver, Constant) or not all(isinstance(one, Constant) for one in call.values()):
            return False
        is_whole = call.node is not None and not any(
            isinstance(one, nodes.Slice) for one in nodes.walk(call.node)
        )
        code = self.vm.frame.function.node if self.vm.frame.function else self.vm.module
        is_padded = self.vm.uses(code, ".ljust .rjust .center .zfill .hexdigest")
        return is_whole and not is_padded and self.steps.is_repeated(call.span)

    def _array_call(self, call: Call, result: Value) -> Value:
        """NumPy, OpenCV and the methods of arrays and images."""
        name, receiver = short(call.name), call.receiver
        is_method = receiver is not None and receiver.note(Shape) is not None and name != "__call__"
        if receiver and not is_method and (name == "narrow" or name.startswith("new_")):
            is_method = True  # of a tensor, whatever is known of it
        if not is_method and not call.name.startswith(("numpy.", "cv2.", "PIL.", "librosa.")):
            return result
        whole = replace(call, arguments=[receiver, *call.arguments]) if is_method and receiver else call
        tensors = self.vm.tracker(TensorShapes)
        if name == "resize":
            size = whole.get(1, "dsize") or whole.get(None, "size")
            shape = tensors.resized(size) if size and not is_none(size) else None
            return with_shape(result, shape and shape.moved(lambda _: Axis()))
        if name.removeprefix("new_") in ("zeros", "ones", "empty", "full") and call.arguments:
            sizes = call.arguments[0]
            if isinstance(sizes, Sequence):
                return with_shape(result, tensors.sized(sizes.items.members, sizes.items.exact))
            return with_shape(result, tensors.sized(call.arguments, not call.spread) if "_" in name else None)
        if name in ("array", "asarray") and call.arguments:
            return with_shape(result, tensors.of_data(call.arguments[0]))
        if is_method and (name in table("factories")["casts"] or name in ("to", "cuda", "cpu", "pin_memory")):
            return with_shape(result, shape_of(receiver))
        return result if isinstance(result, Sequence) else with_shape(result, tensors.after(name, whole))

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if len(operands) != 2:
            return result
        left, right = operands
        if operator == "[]":
            if literal(right) == _IMAGES:
                return _without_tokens(result)
            if isinstance(left, External) and left.made_by and (sample := self._sample(left, span)):
                return sample
            is_array = isinstance(left, External | Opaque) and not isinstance(literal(right), str)
            own = result.note(Shape) if isinstance(right, Constant) else None
            if own and own.source and own is not left.note(Shape):
                return result  # it was stored there, so the owner is a list
            if (is_array and left.note(Shape)) or (not isinstance(left, Mapping) and _is_sliced(right)):
                return with_shape(result, self.vm.tracker(TensorShapes).indexed(left, right, span))
        elif isinstance(result, Sequence):
            return with_shape(result, self._list_shape(operator, left, right))
        elif operator in "+-*/" and (shape := shape_of(left) or shape_of(right)):
            return noted(result, shape)
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        return _without_tokens(result) if name == _IMAGES else result

    def _list_shape(self, operator: str, left: Value, right: Value) -> Shape | None:
        """`ids + [0] * (longest - len(ids))`."""
        if operator == "+":
            return shape_of(right) or shape_of(left)
        extent = left.note(DynamicSize) or right.note(DynamicSize)
        if extent and extent.is_subtracted:
            return self.steps.fixed()
        return self.steps.sized_by(extent, [Axis(0, -1)]) if extent and extent.varies else None

    def _loaded(self, call: Call, result: Value) -> Value | None:
        kind = next((one for one in table("shapes")["files"] if call.name in words("files", one)), None)
        if kind is None or not self.steps.loops or isinstance(call.get(0), Constant):
            return None
        if any(keyword in words("files", "lengths") for keyword in call.keywords) or len(call.arguments) > 2:
            return result
        if kind == "raw" and not self._is_cut_into_rows(call.span):
            return None  # only a list of points is sure to have no set size
        axes = _AXES.get(kind, _TIME)
        source = self.steps.source(call.span, Cause.FILE, is_image=axes is not _TIME)
        loaded = result.items.members[0] if isinstance(result, Sequence) else result
        data = noted(loaded, self.steps.varying(source, axes, per_sample=True))
        if kind in ("audio", "rate_and_audio"):
            return sequence("tuple", [data, Scalar()] if kind == "audio" else [Scalar(), data])
        return sequence("tuple", [data, UNKNOWN, UNKNOWN]) if kind == "videos" else data

    def _is_cut_into_rows(self, span: Span) -> bool:
        match self.vm.enclosing(span)[-3:]:
            case [nodes.Call(arguments=[first, *rest]), nodes.Attribute(name="reshape"), _]:
                sizes = getattr(first.value, "items", [first.value, *rest])
                return len(sizes) == 2 and self.vm.spelling(sizes[0]) == "-1"
        return False

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        if not isinstance(source, External) or not source.made_by:
            return element
        if source.name in words("datasets", "wrappers") and source.made_by.arguments:
            return self.vm.element(leaves(source.made_by.arguments[0])[0], span)
        if source.name.startswith("torch_geometric.") and _gives_ragged_graphs(source.made_by):
            graphs = self.steps.varying(self.steps.source(source.made_by.span, Cause.PACKED), [Axis(0)])
            return noted(element, graphs)
        return self._sample(source, span) or element

    def collected(self, loop: Loop, result: Sequence) -> None:
        """Each character or word of a text is looked up."""
        node, text = loop.node, loop.source
        if not (isinstance(node, nodes.Comprehension) and text and self.steps.is_repeated(loop.span)):
            return
        member, name = node.element, text.name if isinstance(text, External) else ""
        is_lookup = isinstance(member, nodes.Subscript) or (
            isinstance(member, nodes.Call)
            and nodes.path_of(member.callee).endswith((".get", ".index", "ord"))
        )
        method = nodes.callee_or_self(node.clauses[0].source)
        is_text = (isinstance(method, nodes.Attribute) and method.name in _TEXT) or _LINE.fullmatch(name)
        if is_lookup and is_text and not isinstance(text, Constant):
            source = self.steps.source(loop.span, Cause.TOKENS)
            result.notes += (self.steps.varying(source, [Axis(0, -1)], self.steps.is_per_sample()),)

    def _sample(self, dataset: External, span: Span) -> Value | None:
        package, _, name = dataset.name.removesuffix("()").rpartition(".")
        made, positions = dataset.made_by, table("shapes")["datasets"]["images"]
        item = External(dataset.name + "[]", dataset, made)
        if made and package == "torchaudio.datasets" and name in words("datasets", "audio"):
            wave = self.steps.varying(
                self.steps.source(made.span, Cause.FILE), [Axis(1, -1)], per_sample=True
            )
            return sequence("tuple", [noted(item, wave)], exact=False)
        if not (made and package.startswith("torchvision.datasets") and name in positions):
            return None
        source = self.steps.source(made.span, Cause.FILE, is_image=True)
        shape: Shape | None = self.steps.varying(source, _PIXELS, per_sample=True)
        for transform in made.get(positions[name], "transform"), made.keywords.get("transforms"):
            if transform and not is_none(transform):
                shape = self._through(transform, shape, span)
        return sequence("tuple", [with_shape(item, None if made.open_keywords else shape), item])

    def _inherited(self, receiver: Instance, call: Call, result: Value) -> Value:
        if call.name == ".__getitem__" and receiver.of and (made := self.steps.base_inits.get(receiver)):
            for base in receiver.of.lineage or ():
                if isinstance(base, External) and (
                    one := self._sample(External(f"{base.name}()", made_by=made), call.span)
                ):
                    return one
        return result

    def _collated(self, batch: Value, loader: Call | None) -> Value:
        """Samples are stacked, which they survive only if they have one shape or come one by one."""
        size = loader.get(1, "batch_size") if loader else UNKNOWN
        is_single = (
            loader and "batch_sampler" not in loader.keywords and usual_value(size or Constant(1)) == 1
        )
        for leaf in leaves(batch):
            if isinstance(leaf, Tensor | Opaque):
                shape = leaf.note(Shape)
                if is_single or (shape and not shape.per_sample):
                    shape = shape and replace(shape, per_sample=False).moved(lambda axis: axis.shifted(0, 1))
                else:
                    shape = self.steps.fixed()
                leaf.notes = with_shape(leaf, shape).notes
        return batch

    def _transform_call(self, callee: Value | None, call: Call, result: Value) -> Value:
        data = call.get(0, "image")
        if isinstance(callee, External) and callee.made_by and callee.name.endswith("()") and data:
            made = with_shape(result, self._through(callee, shape_of(data), call.span))
            return sequence("tuple", [made, *call.arguments[1:]]) if len(call.arguments) > 1 else made
        name = short(call.name)
        if name[:1].islower() and data:
            settings = replace(call, arguments=call.arguments[1:])
            return with_shape(result, self._transformed(name, settings, shape_of(data)))
        if name in words("transforms", "fixing"):
            self.steps.has_fixed_a_size = True
        return result

    def _through(self, transform: Value, shape: Shape | None, span: Span) -> Shape | None:
        if isinstance(transform, Instance) and transform.of is None and (members := children(transform)):
            transform = members
        made = transform.made_by if isinstance(transform, External) else None
        name = short(made.name) if made and made.name in words("transforms", "packages") else ""
        if isinstance(transform, Sequence) or (made and name in ("Compose", "Lambda")):
            for member in leaves(made.values()[0] if made and made.values() else transform):
                shape = self._through(member, shape, span) if member is not transform else None
            return shape
        if isinstance(transform, Function | Partial | Instance):
            call = Call(
                span, [with_shape(Opaque(), shape)], node=made.node if made else None, open_keywords=True
            )
            return shape_of(next(iter(leaves(self.vm.call(transform, call))), None))
        return self._transformed(name, made, shape) if made else None

    def _transformed(self, name: str, settings: Call, shape: Shape | None) -> Shape | None:
        tensors, size = self.vm.tracker(TensorShapes), settings.get(0, "size") or settings.get(None, "height")
        if name in words("transforms", "resizing") and size and "albumentations" not in settings.name:
            keeps_ratio = not isinstance(size, Sequence) or len(size.items.members) == 1
            if keeps_ratio and not size.note(DynamicSize):
                return shape if isinstance(usual_value(leaves(size)[0]), int) else None
        if name in words("transforms", "resizing") or name in words("transforms", "fixing"):
            return tensors.resized(settings.get(4, "size") or size or UNKNOWN)
        if name in words("transforms", "random"):
            source = self.steps.source(settings.span, Cause.RANDOM, is_image=True)
            return self.steps.varying(
                source, shape.axes if shape and shape.source else [Axis()], per_sample=True
            )
        if shape and shape.source and name in words("transforms", "to_tensor"):
            return replace(shape, axes=frozenset(_PLANES))
        if shape and name in words("transforms", "spectra"):
            return shape.moved(lambda axis: axis.shifted(0, 1) if axis.back == -1 else Axis())
        return (
            shape
            if name in words("transforms", "keeping") or name in words("transforms", "to_tensor")
            else None
        )

    def _is_tokenizer(self, call: Call) -> bool:
        rows = table("shapes")["tokenizers"]
        is_known = (
            rows["classes"] in call.name
            and call.name.endswith(("()", "().pad", "().encode"))
            and "transformers." in call.name
        )
        has_its_arguments = call.keywords.keys() >= {"return_tensors", "padding"} and "Image" not in call.name
        return is_known or has_its_arguments or re.fullmatch(rows["collators"], call.name) is not None

    def _tokenized(self, settings: Call, span: Span) -> Shape | None:
        padding, multiple = settings.keywords.get("padding"), settings.keywords.get("pad_to_multiple_of")
        if usual_value(padding) == "max_length":
            return self.steps.fixed()
        size = usual_value(multiple)
        is_bucketed = not is_none(multiple) and not (
            isinstance(size, int) and size < limit("sequence_bucket")
        )
        is_unknown = settings.open_keywords or (padding is not None and usual_value(padding) is None)
        if is_bucketed or is_unknown or not self.steps.is_repeated(span):
            return None
        is_batch = "return_tensors" in settings.keywords or settings.span != span or bool(padding)
        axis = Axis(1, -1) if is_batch else Axis(0, -1)
        return self.steps.varying(
            self.steps.source(settings.span, Cause.TOKENS), [axis], self.steps.is_per_sample()
        )


def _without_tokens(images: Value) -> Value:
    """A processor pads its texts to the longest, and scales its images to one size."""
    shape = images.note(Shape)
    return (
        with_shape(images, None) if shape and shape.source and shape.source.cause is Cause.TOKENS else images
    )


def _gives_ragged_graphs(loader: Call) -> bool:
    dataset = loader.get(0, "dataset")
    made = dataset.made_by if isinstance(dataset, External) else None
    is_known = made is not None and short(made.name) in words("datasets", "graphs")
    return loader.name.endswith("NeighborLoader") or (is_known and loader.name.endswith(".DataLoader"))


def _is_sliced(index: Value) -> bool:
    bounds = (bound for part in leaves(index) if isinstance(part, Slice) for bound in part.bounds)
    return bool(index.note(Mask) or index.note(Shape)) or any(bound.notes for bound in bounds)
