"""The names and flags by which options and configurations ask for a half type."""

from __future__ import annotations

from gpulint.analysis.domains.sizes.defaults import Offered
from gpulint.analysis.domains.switches.choices import constants
from gpulint.analysis.domains.switches.options import Option, usual_value
from gpulint.analysis.model.values import Constant, Value


def texts(value: Value | None) -> list[str]:
    """What a setting may say: its usual value first, then the others that the code offers."""
    if value is None:
        return []
    offered = value.note(Offered)
    found = (
        usual_value(value),
        *(offered.texts if offered else ()),
        *(one for one, _ in constants(value) or ()),
    )
    return [str(one) for one in found if one is not None]


def may_be_on(flag: Value | None) -> bool:
    """An option that is off by default is there to be used, but a configuration file has had its say."""
    option = flag.note(Option) if flag else None
    is_settled = (
        flag is None or isinstance(flag, Constant) or (option is not None and option.entry is not None)
    )
    return bool(usual_value(flag)) or not is_settled
