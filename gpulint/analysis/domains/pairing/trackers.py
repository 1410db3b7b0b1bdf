"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.pairing.blocks import Blocks
from gpulint.analysis.domains.pairing.forks import Forks
from gpulint.analysis.domains.pairing.joins import Joins
from gpulint.analysis.domains.pairing.unheeded import Unheeded

# They run after the trackers of ordering, and leave out what those or an earlier one here have reported.
TRACKERS = (Blocks, Forks, Joins, Unheeded)
