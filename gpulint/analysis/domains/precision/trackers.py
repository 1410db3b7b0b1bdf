"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.precision.comparisons import Comparisons
from gpulint.analysis.domains.precision.dots import Dots
from gpulint.analysis.domains.precision.magnitudes import Magnitudes
from gpulint.analysis.domains.precision.needs import Needs, Products
from gpulint.analysis.domains.precision.rounding import Rounding
from gpulint.analysis.domains.precision.verdicts import Verdicts
from gpulint.analysis.domains.precision.work import Workload

TRACKERS = (Workload, Comparisons, Needs, Rounding, Products, Magnitudes, Verdicts, Dots)
