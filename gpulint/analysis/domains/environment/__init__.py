"""Facts about environment variables that CUDA and PyTorch read once."""

from gpulint.analysis.domains.environment.startup import Startup

TRACKERS = (Startup,)
