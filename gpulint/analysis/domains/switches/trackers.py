"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.switches.conditions import PathConditions
from gpulint.analysis.domains.switches.conflicts import Conflicts
from gpulint.analysis.domains.switches.contexts import OpenContexts
from gpulint.analysis.domains.switches.fixtures import Fixtures
from gpulint.analysis.domains.switches.import_effects import ImportEffects
from gpulint.analysis.domains.switches.imports import Imports
from gpulint.analysis.domains.switches.libraries import Libraries
from gpulint.analysis.domains.switches.misuse import Misuse
from gpulint.analysis.domains.switches.networks import Networks
from gpulint.analysis.domains.switches.options import Options
from gpulint.analysis.domains.switches.roots import Roots
from gpulint.analysis.domains.switches.runners import Runners
from gpulint.analysis.domains.switches.writes import Switches

_FOLLOWING = (Options, PathConditions, Switches, Libraries, Imports, Fixtures, OpenContexts, Runners)
SETTING_TRACKERS = (*_FOLLOWING, Roots)  # enough to know the switches
# `Roots` comes last, as it releases what the others have held back.
TRACKERS = (*_FOLLOWING, Networks, Misuse, Conflicts, ImportEffects, Roots)
