"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.graphs.captures import Captures
from gpulint.analysis.domains.graphs.gradients import GraphGradients
from gpulint.analysis.domains.graphs.inputs import GraphInputs
from gpulint.analysis.domains.graphs.outputs import GraphOutputs
from gpulint.analysis.domains.graphs.waits import CapturedWaits
from gpulint.analysis.domains.graphs.wrappers import Wrappers

TRACKERS = (Captures, CapturedWaits, GraphInputs, GraphOutputs, GraphGradients, Wrappers)
