"""Halves of a pair, as a file's text shows them: a fork or a join alone, an event that nothing waits for.

In a large model the calls between the two halves lead further than the interpreter follows, and past waits
that only rare paths reach. The half that is written is the evidence that the other is needed.
"""

from gpulint.analysis.domains.pairing.blocks import Blocks
from gpulint.analysis.domains.pairing.forks import Forks
from gpulint.analysis.domains.pairing.joins import Joins
from gpulint.analysis.domains.pairing.unheeded import Unheeded

# They run after the trackers of ordering, and leave out what those or an earlier one here have reported.
TRACKERS = (Blocks, Forks, Joins, Unheeded)
