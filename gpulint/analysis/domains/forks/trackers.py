"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.forks.children import Children
from gpulint.analysis.domains.forks.forks import Forks

TRACKERS = (Children, Forks)
