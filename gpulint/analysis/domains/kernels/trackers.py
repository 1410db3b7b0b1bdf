"""The family's trackers."""

from gpulint.analysis.domains.kernels.extensions import Extensions
from gpulint.analysis.domains.kernels.launches import KernelLaunches

TRACKERS = (KernelLaunches, Extensions)
