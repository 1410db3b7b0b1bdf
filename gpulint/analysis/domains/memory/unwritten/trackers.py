"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.memory.unwritten.escapes import UnwrittenEscapes
from gpulint.analysis.domains.memory.unwritten.operations import UnwrittenOperations
from gpulint.analysis.domains.memory.unwritten.state import Allocations

TRACKERS = (Allocations, UnwrittenOperations, UnwrittenEscapes)
