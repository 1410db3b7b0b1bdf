"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.custom_ops.arrays import Cupy, KernelLaunches
from gpulint.analysis.domains.custom_ops.engines import Engines
from gpulint.analysis.domains.custom_ops.extensions import Extensions
from gpulint.analysis.domains.custom_ops.launching import Launching

TRACKERS = (Launching, Extensions, Cupy, KernelLaunches, Engines)
