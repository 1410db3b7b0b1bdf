"""Follows the math type of cuDNN descriptors and cuBLAS handles from their creation to float32 work."""

from __future__ import annotations

import re

from gpulint.analysis.native.context import Context, sites
from gpulint.analysis.native.events import Tf32Work
from gpulint.analysis.native.names import listed
from gpulint.analysis.native.values import (
    Kind,
    Object,
    Point,
    Setting,
    Value,
    is_kind,
    join,
    objects,
    options,
)
from gpulint.source.native.nodes import last_name

# The fields of a descriptor or handle. The last holds a `Setting` for where the data type was given.
FIELDS = MATH, DTYPE, STREAM, DESCRIBED = "#math", "#dtype", "#stream", "#described"
_VETS_RESULTS = re.compile(r"[.>]mathType\s*[!=]=|_MATH\w*\s*[!=]=[^;]*[.>]mathType")
_NAMES_FLOAT = re.compile(r"\bCUDNN_DATA_FLOAT\b")
_NAMES_NARROW = re.compile(r"\bCUDNN_DATA_(?:HALF|BFLOAT16|INT8\w*|FP8\w*)\b|(?:half|bfloat16)\s*\*")
_OTHER_THAN_FLOAT32 = re.compile(r"CUDNN_FMA_MATH|mathType|" + _NAMES_NARROW.pattern)
_TESTS_DTYPE = re.compile(r"(?:[!=]=|case)\s*CUDNN_DATA_|CUDNN_DATA_\w+\s*[!=]=")


class Precision:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.conditions_at: dict[Object, list[tuple[Value, Point]]] = {}  # when a handle or result was made
        self.unused: dict[Object, Point] = {}

    def finish(self) -> None:
        """Descriptors that leave the entry point unused, in a project that never forbids TF32."""
        context = self.context
        if not self.unused or context.symbols.project_mentions(_OTHER_THAN_FLOAT32):
            return
        returned = [obj for value, _ in context.frames[0].returns for obj in objects(value)]
        held = [v for (holder, _), v in context.state.store.items() if holder.kind is not Kind.VARIABLE]
        for subject, point in list(self.unused.items()):
            if subject in returned or any(subject in objects(value) for value in held):
                self.cudnn_work("", subject, [], point)

    def note_made(self, obj: Object) -> None:
        self.conditions_at[obj] = list(self.context.conditions)

    def describe(self, subject: Object, dtype: Value, point: Point) -> None:
        store = self.context.state.store
        store[subject, DTYPE] = dtype
        store[subject, DESCRIBED] = Setting("unset", point)
        self.unused[subject] = point

    def set_math(self, subject: Object, value: Value, point: Point) -> None:
        settings = [self._setting(subject, option, point) for option in options(value)]
        if len(settings) > 1 and any(setting and setting.level == "float32" for setting in settings):
            settings = [Setting("float32", point), None]
        self.context.state.store[subject, MATH] = join(settings)

    def forget_math(self) -> None:
        store = self.context.state.store
        store.update({location: None for location in store if location[1] == MATH})

    def _setting(self, subject: Object, value: Value, point: Point) -> Setting | None:
        if is_kind(value, Kind.SEARCH):
            if _VETS_RESULTS.search(point.function.unit.expanded.text):
                return None
            searches = [at for obj, at in self.conditions_at.items() if obj.kind is Kind.SEARCH]
            switched = self._switched(searches[-1] if searches else [])
            return Setting("search", point, chosen=switched)
        name = last_name(value) if isinstance(value, str) else ""
        if name in listed("math", "float32"):
            return Setting("float32", point, name)
        if name == "CUDNN_DEFAULT_MATH":
            return Setting("tf32", point, name)
        if name in listed("math", "cudnn-tf32") or name in listed("math", "cublas-tf32"):
            switched = self._switched(self.conditions_at.get(subject, []))
            return Setting("tf32", point, name, switched)
        return None

    def _switched(self, outer: list[tuple[Value, Point]]) -> bool:
        """Whether a condition that may be an option stands between the making and the setting."""
        return any(
            not is_kind(value, Kind.SEARCH) and not re.search(r"\bmajor\b", point.text())
            for value, point in self.context.conditions
            if (value, point) not in outer
        )

    def cudnn_work(self, what: str, descriptor: Value, operands: list[Value], point: Point) -> None:
        for subject in objects(descriptor):
            self.unused.pop(subject, None)
            settings = self._settings(subject)
            if not settings or not self._is_float32(subject, operands, [point, *(s.point for s in settings)]):
                continue
            exposed = [s for s in settings if s.level == "search" and not s.chosen]
            if not any(setting.level == "float32" for setting in settings):
                exposed += sorted((s for s in settings if not s.chosen), key=_likelihood)
            if exposed:
                self._report(exposed[0], what, point)

    def cublas_work(self, what: str, handle: Value, point: Point) -> None:
        for subject in objects(handle):
            settings = self._settings(subject)
            if any(setting.level == "float32" for setting in settings):
                continue
            for setting in settings:
                if setting.level != "tf32":
                    continue
                setter_runs = any(frame.function is setting.point.function for frame in self.context.frames)
                leaked = setting.served and not setter_runs and len(settings) == 1
                setting.served |= setter_runs
                for_this_call = setter_runs and "TF32" in setting.name
                if leaked or not (setting.chosen or for_this_call):
                    self._report(setting, what, point)

    def _settings(self, subject: Object) -> list[Setting]:
        """Empty unless every possible math type is known."""
        found = options(self.context.peek((subject, MATH)))
        known = [option for option in found if isinstance(option, Setting)]
        described = next(iter(options(self.context.peek((subject, DESCRIBED)))))
        if isinstance(described, Setting):
            known = [described if setting.level == "unset" else setting for setting in known]
        return known if len(known) == len(found) else []

    def _is_float32(self, subject: Object, operands: list[Value], points: list[Point]) -> bool:
        def named(holders: list[Object]) -> set[str]:
            values = [option for holder in holders for option in options(self.context.peek((holder, DTYPE)))]
            return {
                value if isinstance(value, str) and value.startswith("CUDNN_DATA_") else ""
                for value in values
            }

        computed, data = named([subject]), named([obj for operand in operands for obj in objects(operand)])
        if not {"CUDNN_DATA_FLOAT", ""} & computed:
            return False
        if data - {""}:
            return "CUDNN_DATA_FLOAT" in data
        # Half-precision data is computed in float too, so the descriptor alone does not settle it.
        texts = [point.function.unit.expanded.text for point in points]
        narrow, generic = (
            any(wanted.search(text) for text in texts) for wanted in (_NAMES_NARROW, _TESTS_DTYPE)
        )
        if "CUDNN_DATA_FLOAT" in computed:
            return not operands or not narrow or len(computed) > 1 or generic
        # A template takes its data type from traits, which a header usually holds.
        headers = {path for point in points for path in point.function.unit.headers}
        in_traits = any(self.context.symbols.mentions(_NAMES_FLOAT, path) for path in headers)
        return generic or in_traits or any(_NAMES_FLOAT.search(text) for text in texts)

    def _report(self, setting: Setting, what: str, point: Point) -> None:
        if not self.context.symbols.codebase.using("NVIDIA_TF32_OVERRIDE"):
            callers = sites(self.context.calls())
            self.context.events.append(
                Tf32Work(setting.point.site(), callers, setting.level, setting.name, point.site(), what)
            )


def _likelihood(setting: Setting) -> tuple[bool, bool]:
    """Puts first the setting that float32 most likely gets."""
    return setting.name != "CUDNN_DEFAULT_MATH", setting.level != "unset"
