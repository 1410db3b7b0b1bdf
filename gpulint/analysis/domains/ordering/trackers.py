"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.ordering.callbacks import Callbacks
from gpulint.analysis.domains.ordering.clocks import Clocks
from gpulint.analysis.domains.ordering.collectives import Collectives
from gpulint.analysis.domains.ordering.handover import Handover
from gpulint.analysis.domains.ordering.hazards import Hazards
from gpulint.analysis.domains.ordering.lifetimes import Lifetimes
from gpulint.analysis.domains.ordering.memory import Memory
from gpulint.analysis.domains.ordering.streams import Streams
from gpulint.analysis.domains.ordering.timeline import Timeline
from gpulint.analysis.domains.ordering.unawaited import Unawaited
from gpulint.analysis.domains.ordering.unfollowed import UnfollowedCalls
from gpulint.analysis.domains.ordering.untyped import UntypedOperations
from gpulint.analysis.domains.ordering.work import QueuedOperations

# Hooks run in this order: `Memory` names the buffers that the others use; `Unawaited` defers to `Hazards`.
TRACKERS = (
    Memory,
    Timeline,
    Streams,
    QueuedOperations,
    UntypedOperations,
    Collectives,
    UnfollowedCalls,
    Callbacks,
    Lifetimes,
    Clocks,
    Handover,
    Hazards,
    Unawaited,
)
