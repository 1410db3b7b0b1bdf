"""The names and flags by which options and configurations ask for a half type."""

from __future__ import annotations

from gpulint.analysis.domains.sizes.defaults import Offered
from gpulint.analysis.domains.switches.conditions import constants
from gpulint.analysis.domains.switches.options import Option, usual_value
from gpulint.analysis.model.values import Constant, Value


def values_of(value: Value | None) -> list[str]:
    """What a setting may say: its usual value, then the others that the code offers, with bfloat16 last."""
    if value is None:
        return []
    offered, usual = value.note(Offered), usual_value(value)
    usual, *others = (
        offered.texts if offered and usual is None else (usual, *(offered.texts if offered else ()))
    )
    rest = sorted(
        map(str, (*others, *(one for one, _ in constants(value) or ()))), key=lambda one: one[:2] == "bf"
    )
    return rest if usual is None else [str(usual), *rest]


def may_be_on(flag: Value | None) -> bool:
    """An option that is off by default is there to be used, but a configuration file has had its say."""
    option = flag.note(Option) if flag else None
    is_settled = (
        flag is None or isinstance(flag, Constant) or (option is not None and option.entry is not None)
    )
    return bool(usual_value(flag)) or not is_settled
