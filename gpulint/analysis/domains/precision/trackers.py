"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.precision.comparisons import Comparisons
from gpulint.analysis.domains.precision.dots import Dots
from gpulint.analysis.domains.precision.magnitudes import Magnitudes
from gpulint.analysis.domains.precision.reporting import Tf32Events
from gpulint.analysis.domains.precision.rounding import Rounding
from gpulint.analysis.domains.precision.sensitive_uses import SensitiveProducts, SensitiveUses
from gpulint.analysis.domains.precision.work import Tf32Ops

TRACKERS = (Tf32Ops, Comparisons, SensitiveUses, Rounding, SensitiveProducts, Magnitudes, Tf32Events, Dots)
