"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.devices.collectives import HostCollectives
from gpulint.analysis.domains.devices.discarded import DiscardedMoves
from gpulint.analysis.domains.devices.host_paths import HostPaths
from gpulint.analysis.domains.devices.host_reads import HostReads
from gpulint.analysis.domains.devices.library_batches import LibraryBatches
from gpulint.analysis.domains.devices.library_models import LibraryModels
from gpulint.analysis.domains.devices.loop_reads import LoopReads
from gpulint.analysis.domains.devices.mixing import Mixing

TRACKERS = (
    HostPaths,
    Mixing,
    LibraryBatches,
    LibraryModels,
    HostCollectives,
    DiscardedMoves,
    HostReads,
    LoopReads,
)
