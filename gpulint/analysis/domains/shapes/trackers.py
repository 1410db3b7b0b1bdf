"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.shapes.batches import Batches
from gpulint.analysis.domains.shapes.benchmarking import Benchmarking
from gpulint.analysis.domains.shapes.extents import Extents
from gpulint.analysis.domains.shapes.growth import Growth
from gpulint.analysis.domains.shapes.measuring import Measuring
from gpulint.analysis.domains.shapes.recompiling import Recompiling
from gpulint.analysis.domains.shapes.records import Records
from gpulint.analysis.domains.shapes.samples import Samples
from gpulint.analysis.domains.shapes.steps import Steps
from gpulint.analysis.domains.shapes.tensors import TensorShapes

TRACKERS = (
    Steps,
    Benchmarking,
    TensorShapes,
    Measuring,
    Extents,
    Growth,
    Samples,
    Records,
    Batches,
    Recompiling,
)
