"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.half.ranges import HalfRanges
from gpulint.analysis.domains.half.trainers import Trainers
from gpulint.analysis.domains.half.types import HalfTypes

TRACKERS = (HalfTypes, HalfRanges, Trainers)
