"""Loads the runtime, then the `sitecustomize` that this one hides."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types

_HERE = os.path.dirname(os.path.abspath(__file__))
_NAME = "_gpulint_runtime"


def runtime_module(name: str) -> types.ModuleType:
    """It has one name in every process, whether gpulint is installed there or not."""
    if _NAME not in sys.modules:
        package = importlib.machinery.ModuleSpec(_NAME, None, is_package=True)
        package.submodule_search_locations = [os.path.dirname(_HERE)]
        sys.modules[_NAME] = importlib.util.module_from_spec(package)
    return importlib.import_module(f"{_NAME}.{name}")


def _load_hidden() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize":
    if sys.hexversion >= 0x030A0000:  # An older Python may be some other tool's, and is left alone.
        runtime_module("boot").boot()
    _load_hidden()
