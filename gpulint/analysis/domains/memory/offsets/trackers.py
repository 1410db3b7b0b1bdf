"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.memory.offsets.tracking import Offsets

TRACKERS = (Offsets,)
