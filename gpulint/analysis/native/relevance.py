"""Which functions have anything to do with the GPU. The rest need rarely be followed."""

from __future__ import annotations

import re

from gpulint.analysis.native.names import canonical, in_library, is_stream_type
from gpulint.analysis.native.symbols import Symbols
from gpulint.source.native.nodes import last_name
from gpulint.source.native.unit import Function

# What can be at fault, or lead straight to a fault. The first letter lets the search skip most of a text.
_GPU_CODE = re.compile(
    r"<<\s*<|cu(?<!\wcu)(?:(?:da|blas|dnn|sparse|solver)?(?!Success|Error|GetErrorString)[A-Z]|b::|tlass::)"
    r"|hip(?<!\whip)(?:blas|cub)?(?!Success|Error)[A-Z:]|thrust::|nccl[A-Z]|CUDAStream|HIPStream|stream_view"
    r"|pin(?:ned)?_memory|kCPU\s*,\s*true|Device(?!Type)[A-Z]\w+::[A-Z]"
)
# What can put a fault right.
_SAFEGUARD = re.compile(
    r"Guard|_MATH|CUDNN_|LAUNCH|LastCudaError|[sS]ynchroni|[sS]et_?[dD]evice|ExchangeDevice|[cC]uda_stream|Stream\("
)


class Relevance:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self._known: dict[Function, bool] = {}

    def of(self, function: Function) -> bool:
        """Whether it, or anything that it may call, mentions the GPU."""
        if function not in self._known:
            self._search(function)
        return self._known[function]

    def may_be_at_fault(self, function: Function) -> bool:
        takes_tensors = any(self.symbols.holds_tensors(p.type, function.unit) for p in function.parameters)
        if takes_tensors:
            return self.of(function)
        return bool(_GPU_CODE.search(function.text)) and not _only_passes_stream_on(function)

    def _search(self, start: Function) -> None:
        queue, seen = [start], {start}
        for function in queue:
            known = self._known.get(function)
            if known or (known is None and (_mentions_gpu(function))):
                self._known[start] = self._known[function] = True
                return
            if known is None:
                queue += [callee for callee in self.callees(function) if callee not in seen]
                seen.update(queue[len(seen) :])
        self._known.update(dict.fromkeys(queue, False))

    def callees(self, function: Function) -> dict[Function, None]:
        symbols, unit = self.symbols, function.unit
        names, members = set(function.names), set()
        for node in function.body.flattened():
            if node.kind == "call" and node.children[0].kind in ("member", "name"):
                members.add(last_name(node.children[0].text))
            elif node.kind in ("declare", "new"):
                members.update((node.type.name, "~" + node.type.name))
                names.discard(node.text)
        names -= {parameter.text for parameter in function.parameters}
        names |= {name[:-5] + "forward" for name in names if name.endswith("::apply")}
        found = [
            each for name in sorted(names) if not in_library(name) for each in symbols.functions(name, unit)
        ]
        for name in sorted(members - {"", "~"}):
            for each in symbols.visible(name.lstrip("~"), unit):
                owners = {
                    f.scope.owner for f in (*each.functions.get(name, ()), *each.prototypes.get(name, ()))
                }
                found += [method for owner in sorted(owners) for method in symbols.methods(owner, name, unit)]
        return dict.fromkeys(each for each in found if not each.kernel)


def _only_passes_stream_on(function: Function) -> bool:
    """Projects hold hundreds of these, one for each instantiation of a template."""
    body = function.text.partition("{")[2]
    streams = [each.text for each in function.parameters if is_stream_type(canonical(each.type.name))]
    passes = any(re.search(rf"[(,]\s*{name}\s*[,)]", body) for name in streams if name.isidentifier())
    return passes and body.count(";") == 1 and not _GPU_CODE.search(body)


def _mentions_gpu(function: Function) -> bool:
    return bool(_GPU_CODE.search(function.text) or _SAFEGUARD.search(function.text))
