"""gpulint finds GPU bugs in PyTorch and CUDA code from source."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpulint.api import Finding, Severity, UsageError, check

__version__ = "0.2.0"
__all__ = ["Finding", "Severity", "UsageError", "check"]


def __getattr__(name: str) -> object:
    """Imports the engine on first use, so that importing one part of gpulint does not load the rest."""
    if name not in __all__:
        raise AttributeError(f"module 'gpulint' has no attribute {name!r}")
    from gpulint import api

    return getattr(api, name)
