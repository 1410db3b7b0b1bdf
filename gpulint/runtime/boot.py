"""Runs as the interpreter starts. It stays cheap: most of the work waits until torch is imported."""

from __future__ import annotations

import sys
from typing import Any

from . import hooks, journal, settings, sites
from .probes import clocks, environment


def boot() -> None:
    loaded = settings.load()
    if loaded is None:
        return
    again = bool(journal.settings.journal)  # A pytest-xdist worker began with its parent's settings.
    journal.configure(loaded)
    sites.configure(loaded)
    if again:
        return
    journal.write("interpreter")
    # A program may bind `perf_counter` to a name of its own before it imports torch.
    clocks.install()
    environment.install()
    if loaded.synthesised:
        sys.addaudithook(_refuse_network)
    hooks.after_import("torch", _start)


def _refuse_network(event: str, _arguments: Any) -> None:
    """A made-up call must not download a model or reach a service. This is a courtesy, not a sandbox."""
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise PermissionError("gpulint's synthesised runs do not use the network")


def _start(_torch: Any) -> None:
    from . import watch

    watch.start()
