"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.by_name.builders import Builders
from gpulint.analysis.domains.by_name.loading import Loading
from gpulint.analysis.domains.by_name.lookups import Lookups
from gpulint.analysis.domains.by_name.sections import Sections

TRACKERS = (Loading, Sections, Lookups, Builders)
