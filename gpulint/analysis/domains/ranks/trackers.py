"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.ranks.collectives import Collectives
from gpulint.analysis.domains.ranks.divergence import Divergence
from gpulint.analysis.domains.ranks.identity import Identity
from gpulint.analysis.domains.ranks.local_values import LocalValues

TRACKERS = (Identity, LocalValues, Collectives, Divergence)
