"""GPU401 and GPU403: how many different shapes reach something that tunes or compiles for each."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from typing import Any

import torch

from .. import graphs, hooks, journal, sites
from ..hooks import Function
from ..journal import ALONE, SUPPORT, Mark
from ..ops import names
from ..state import Call, block_of, unwatched
from . import switches

CONVOLUTIONS = names("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
_RECOMPILE_LIMIT = 8  # Dynamo's default
_VARIES = 3
_STEADY_CALLS = 20


class _Tally:
    def __init__(self) -> None:
        self.calls = 0
        self.alone = False
        self.distinct: set[Any] = set()

    def add(self, key: Any) -> bool:
        """Whether this is news worth writing down."""
        self.calls += 1
        new = key not in self.distinct
        self.distinct.add(key)
        return len(self.distinct) >= _VARIES and (
            journal.due(len(self.distinct)) if new else journal.due(self.calls)
        )

    def __str__(self) -> str:
        return f"{len(self.distinct)} different inputs in its first {self.calls} calls"


def convolved(call: Call, args: Any, kwargs: dict[str, Any]) -> None:
    if not (torch._C._get_cudnn_benchmark() and torch._C._get_cudnn_enabled()):
        return
    data = args[0] if args else kwargs["input"]
    weight = block_of(args[1] if len(args) > 1 else kwargs["weight"])
    if weight.device < 0:
        return
    site = call.where.site
    switches.benchmarked(site)
    # A weight that is computed afresh for each call is known only by where it is used.
    tally = weight.shapes = weight.shapes or (_Tally() if _is_stored(args) else _by_site(site, args))
    news = tally.add(tuple(data.shape))
    distinct = len(tally.distinct)
    if tally.calls == _STEADY_CALLS and distinct < _VARIES:
        journal.reached(site, "steady", f"the convolution got {tally}")
    # A few buckets cost one search each. Shapes that keep coming cost a search on most steps.
    churn = (distinct >= 8 and 2 * distinct > tally.calls) or (distinct >= 16 and 4 * distinct > tally.calls)
    alone = (churn or distinct >= 32) and _is_stored(args)
    if news or alone != tally.alone:
        tally.alone = alone
        marks: list[Mark] = [*switches.marks("benchmark"), (site, "tunes again for each new shape")]
        evidence = f"with benchmarking on, one convolution got {tally}" + _cost_of_search(call, args, kwargs)
        marks.append((block_of(data).made, "the input comes from here"))
        journal.observe(
            "GPU401", marks, evidence, ALONE if alone else SUPPORT, sites.stack(), about=id(tally)
        )


def _is_stored(args: Any) -> bool:
    return len(args) > 1 and isinstance(args[1], torch.nn.Parameter)


_tallies: dict[Any, _Tally] = {}
journal.before_each_test(_tallies.clear)


def _by_site(site: sites.Site | None, args: Any) -> _Tally:
    return _tallies.setdefault((site, tuple(args[1].shape) if len(args) > 1 else None), _Tally())


def _cost_of_search(call: Call, args: Any, kwargs: dict[str, Any]) -> str:
    """On a real GPU: the time for a shape that cuDNN has not seen, with benchmarking on and off."""
    with unwatched():
        if not args or not args[0].is_cuda or graphs.capturing():
            return ""
        seconds = []
        try:
            for benchmark in (False, True):
                grown = torch.cat([args[0]] + [args[0][..., :1]] * (1 + benchmark), dim=-1)
                torch._C._set_cudnn_benchmark(benchmark)
                torch.cuda.synchronize(grown.device)
                began = time.perf_counter()
                getattr(torch, call.name)(grown, *args[1:], **kwargs)
                torch.cuda.synchronize(grown.device)
                seconds.append(time.perf_counter() - began)
        except torch.cuda.OutOfMemoryError:
            return ""
        finally:
            torch._C._set_cudnn_benchmark(True)
    return f"; a new shape took {seconds[1] * 1e3:.1f} ms, against {seconds[0] * 1e3:.1f} ms with it off"


def _guards(value: Any, integers: bool, depth: int = 3) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield tuple(value.shape)
    elif integers and isinstance(value, int):
        yield value
    elif depth and isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _guards(item, integers, depth - 1)


class _Compiled(torch.nn.Module):  # type: ignore[misc]
    """Stands where Dynamo's `OptimizedModule` would, with the same keys in its state."""

    def __init__(self, module: Any, run: Function) -> None:
        super().__init__()
        self._orig_mod = module
        self.forward = run

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("_orig_mod")
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "forward" in vars(self) and name != "training":
            setattr(self._orig_mod, name, value)
        else:
            super().__setattr__(name, value)


def _compile(_original: Function, model: Any = None, *, dynamic: bool | None = None, **options: Any) -> Any:
    """Runs eagerly, so that the probes see each op, and counts what Dynamo would compile."""
    if model is None:
        return functools.partial(_compile, _original, dynamic=dynamic, **options)
    if callable(options.get("backend")) and journal.settings.tests:
        journal.write("inexact", reason="`torch.compile` runs eagerly, and never calls a custom backend")
    compiled_at, tally = sites.locate().site, _Tally()

    def run(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (
            dynamic is False
            and not options.get("disable")
            and tally.add(tuple(_guards([args, kwargs], True)))
        ):
            marks = [(compiled_at, "compiles again for each"), (sites.locate().site, "called here")]
            config = getattr(vars(torch).get("_dynamo"), "config", None)
            limit = getattr(config, "cache_size_limit", _RECOMPILE_LIMIT)
            weight = ALONE if len(tally.distinct) > limit else SUPPORT
            journal.observe(
                "GPU403", marks, f"code compiled with dynamic=False got {tally}", weight, sites.stack()
            )
        return model(*args, **kwargs)

    return _Compiled(model, run) if isinstance(model, torch.nn.Module) else functools.wraps(model)(run)


def _call_script(call: Function, script: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    site = sites.locate().site
    if site and torch._C._get_graph_executor_optimize():
        tally = _tallies.setdefault((site, script.name), _Tally())
        if tally.add(tuple(_guards([args, kwargs], False))):
            evidence = f"the TorchScript function `{script.name}` got {tally}"
            journal.observe("GPU403", [(site, "profiled again for each")], evidence, SUPPORT, sites.stack())
    return call(script, *args, **kwargs)


def install() -> None:
    hooks.wrap(torch, "compile", _compile)
    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        hooks.wrap(kind, "__call__", _call_script)
