"""`pytest --gpulint`. Every pytest run loads this module, so it only declares the flags."""

from __future__ import annotations

from argparse import Namespace

import pytest

MARKER = "gpulint_no_lift"
_NAME = "gpulint-session"
_FLAGS_WITH_VALUES = ("gpus", "device", "source", "json", "sarif", "baseline", "write_baseline")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gpulint", "a GPU for every test run (each flag implies --gpulint)").addoption
    add("--gpulint", action="store_true", help="run on a GPU, emulated if need be, and fail on its faults")
    add("--gpulint-lift", action="store_true", help="move the tensors and modules that tests make to the GPU")
    add("--gpulint-gpus", type=int, metavar="N", help="how many GPUs the tests get (default: 1)")
    add("--gpulint-device", choices=("auto", "cuda", "emulated"), help="default: a GPU if there is one")
    add(
        "--gpulint-source",
        action="append",
        metavar="NAME",
        help="a package or folder under test that lies outside the root folder, or is installed",
    )
    add("--gpulint-json", metavar="FILE", help="write the findings as JSON")
    add("--gpulint-sarif", metavar="FILE", help="write the findings as SARIF")
    add("--gpulint-baseline", metavar="FILE", help="let the faults in this baseline pass")
    add("--gpulint-write-baseline", metavar="FILE", help="add this run's findings to a baseline")
    parser.addini("gpulint_test_code", "more patterns for the paths of test code", type="args", default=[])


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest may ask for the GPU as it is imported."""
    _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}: under --gpulint-lift, leave this test's tensors on the CPU"
    )
    _start(config, config.option)


def _start(config: pytest.Config, flags: Namespace) -> None:
    given = any(getattr(flags, f"gpulint_{name}") is not None for name in _FLAGS_WITH_VALUES)
    if (flags.gpulint or flags.gpulint_lift or given) and not config.pluginmanager.has_plugin(_NAME):
        from gpulint.pytest_plugin.session import Session

        config.pluginmanager.register(Session(config, flags, MARKER), _NAME)
