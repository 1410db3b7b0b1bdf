"""Facts about memory that is read before anything has been written to it."""

from gpulint.analysis.domains.unwritten.escapes import UnwrittenEscapes
from gpulint.analysis.domains.unwritten.ledger import Ledger
from gpulint.analysis.domains.unwritten.operations import UnwrittenOperations

TRACKERS = (Ledger, UnwrittenOperations, UnwrittenEscapes)
