"""Facts about the cumulative sequence offsets that variable-length attention takes."""

from gpulint.analysis.domains.offsets.tracking import Offsets

TRACKERS = (Offsets,)
