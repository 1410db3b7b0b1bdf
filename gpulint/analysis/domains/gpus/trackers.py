"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.gpus.checkpoints import Checkpoints
from gpulint.analysis.domains.gpus.choices import Choices
from gpulint.analysis.domains.gpus.crowding import Crowding
from gpulint.analysis.domains.gpus.meetings import Meetings
from gpulint.analysis.domains.gpus.replicas import Replicas
from gpulint.analysis.domains.gpus.saves import Saves
from gpulint.analysis.domains.gpus.threads import Threads

TRACKERS = (Choices, Crowding, Saves, Checkpoints, Meetings, Replicas, Threads)
