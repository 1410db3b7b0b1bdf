"""The families of facts. Each is a set of trackers that ride along with the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import NamedTuple


class Family(NamedTuple):
    """A package here, whose `trackers` module is imported only when the family first starts.

    `concerns` is given the effects of an entry (see `knowledge/effects.toml`), then those of its whole file.
    Both also hold the file's role: "library", "program" or "test". An effect is there as "own:name"
    too if the file's own code has it. In a library, one that lies far away is there only as "far:name".
    Top-level code has "top_level", and a Triton function "jit_code".
    """

    package: str
    concerns: Callable[[Set[str], Set[str]], bool]
    needs: tuple[str, ...] = ()  # packages whose trackers its own consult
    watches_loaders: bool = False  # it must see inside the datasets and collate functions of other files


def _any(effects: Set[str], words: str) -> bool:
    return not effects.isdisjoint(words.split())


def _devices(entry: Set[str], file: Set[str]) -> bool:
    has_tensors = "torch" in file or ("tensor" in file and "other_framework" not in file)
    if has_tensors and {"program", "top_level", "gpu"} <= entry:
        return True  # the effects of what it builds by name are not known
    return has_tensors and _any(entry, "host_tensor host_library host_read dropped_move loop")


def _ordering(entry: Set[str], file: Set[str]) -> bool:
    times_tensors = "clock" in entry and _any(file, "torch tensor gpu host_tensor")
    return times_tensors or _any(entry, "stream collective custom_op")


def _switches(entry: Set[str], file: Set[str]) -> bool:
    return "switch" in entry or ("top_level" in entry and _any(file, "process_wide"))


def _runs_under_switches(entry: Set[str], file: Set[str]) -> bool:
    """Whether GPU work runs where the switches are known: in a program, or beside what sets one."""
    if "switch" in file:
        return _any(entry, "switch gpu move")
    return "program" in file and _any(entry, "gpu move" if "top_level" in entry else "gpu")


def _precision(entry: Set[str], file: Set[str]) -> bool:
    is_checked = {"test", "torch"} <= file or {"comparison", "gpu"} <= entry  # a fixture may bring the GPU
    return is_checked or "triton_dot" in entry or _runs_under_switches(entry, file)


def _shapes(entry: Set[str], file: Set[str]) -> bool:
    compiles = "static_shapes" in entry and ("gpu" in entry or {"compiler", "loop"} <= entry)
    return compiles or _runs_under_switches(entry, file)


def _environment(entry: Set[str], file: Set[str]) -> bool:
    """A library's file answers for the variables that it names itself."""
    return "own:environment" in file or ("environment" in file and "library" not in file)


def _unwritten(entry: Set[str], file: Set[str]) -> bool:
    """A library's file answers for the memory that it allocates itself."""
    return "unwritten" in entry and _any(file, "own:unwritten program")


def _ranks(entry: Set[str], file: Set[str]) -> bool:
    if "communication" in entry or {"own:rank", "far:communication"} <= entry:
        return True
    collective = "own:library_collective" if "library" in file else "library_collective"
    return "rank" in entry and collective in file


def _gpus(entry: Set[str], file: Set[str]) -> bool:
    """A library's file answers for the GPUs that it names itself."""
    if _any(entry, "job own:other_gpu") or ("checkpoint" in entry and "communication" in file):
        return True
    return "program" in entry and ("other_gpu" in entry or {"top_level", "gpu"} <= entry)


def _forks(entry: Set[str], file: Set[str]) -> bool:
    return "gpu" in entry and ("own:fork" in entry or {"fork", "program"} <= entry)


def _graphs(entry: Set[str], file: Set[str]) -> bool:
    """A program may take the mode of `torch.compile` from its configuration."""
    return _any(entry, "capture replay") or {"program", "graph_compiler", "configured"} <= entry


def _half(entry: Set[str], file: Set[str]) -> bool:
    """A library's file answers for the half types that it chooses, and for the numbers that it has."""
    if "program" in file:
        return {"half", "half_hazard"} <= (file if "top_level" in entry else entry)
    return {"half", "half_hazard"} <= entry and _any(entry, "own:certain_half own:extreme")


def _kernels(entry: Set[str], file: Set[str]) -> bool:
    """A library's file answers for the kernels that it defines, launches or builds itself."""
    if "triton_kernel" in entry and ("jit_code" not in entry or "torch" in entry):
        return _any(file, "program own:triton")
    return "custom_op" in entry and _any(file, "program own:extension")


# Hooks run in this order.
FAMILIES = (
    Family("sizes", lambda entry, file: False),
    Family("launches", lambda entry, file: False),
    # Before `custom_ops`, which takes a launch for itself.
    Family("kernels", _kernels, ("sizes", "launches")),
    Family("custom_ops", _ordering, ("ordering", "launches")),
    Family("devices", _devices, watches_loaders=True),
    Family("environment", _environment, watches_loaders=True),
    Family("forks", _forks, ("environment",), watches_loaders=True),
    Family("ranks", _ranks, watches_loaders=True),
    Family("gpus", _gpus, ("ranks", "launches")),
    Family("graphs", _graphs),
    Family("memory.offsets", lambda entry, file: "offsets" in file, watches_loaders=True),
    Family("ordering", _ordering),
    Family("precision", _precision, ("switches", "launches")),
    Family("shapes", _shapes, ("switches", "precision", "launches"), watches_loaders=True),
    Family("switches", _switches, watches_loaders=True),
    Family("by_name", _runs_under_switches, ("switches",), watches_loaders=True),
    Family("half", _half, ("sizes",)),  # after `by_name`, which answers `getattr` on a module
    Family("memory.unwritten", _unwritten, ("launches",)),
)
