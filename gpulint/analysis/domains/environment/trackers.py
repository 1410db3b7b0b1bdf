"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.environment.startup import Startup

TRACKERS = (Startup,)
