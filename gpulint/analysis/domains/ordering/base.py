"""What the trackers of ordering have in common."""

from __future__ import annotations

from functools import cache

from gpulint.analysis.model.values import Call, Instance
from gpulint.knowledge import torch as knowledge


@cache
def listed(section: str, key: str) -> knowledge.Names:
    return knowledge.names("ordering", section, key)


def runs_a_model(call: Call) -> bool:
    """Whether an unknown callee is a model or a function that is kept as a value, rather than a method."""
    if call.name.startswith("."):
        return call.last_name in listed("calls", "models") or (
            isinstance(call.receiver, Instance) and bool(call.values()) and call.name != ".__init__"
        )
    is_library_model = call.name.endswith(")") and call.name.startswith(
        ("torch", "timm.", "transformers.Auto")
    )
    return is_library_model or call.name in listed("calls", "computing")
