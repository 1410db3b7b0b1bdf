"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.unwritten.escapes import UnwrittenEscapes
from gpulint.analysis.domains.unwritten.ledger import Ledger
from gpulint.analysis.domains.unwritten.operations import UnwrittenOperations

TRACKERS = (Ledger, UnwrittenOperations, UnwrittenEscapes)
