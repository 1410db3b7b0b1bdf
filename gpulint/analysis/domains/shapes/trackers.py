"""The family's trackers, in the order in which their hooks run."""

from gpulint.analysis.domains.shapes.batches import Batches
from gpulint.analysis.domains.shapes.benchmarking import Benchmarking
from gpulint.analysis.domains.shapes.data_shapes import DataShapes
from gpulint.analysis.domains.shapes.dynamic_sizes import DynamicSizes
from gpulint.analysis.domains.shapes.growth import Growth
from gpulint.analysis.domains.shapes.loaded_fields import LoadedFields
from gpulint.analysis.domains.shapes.recompiling import Recompiling
from gpulint.analysis.domains.shapes.size_reads import SizeReads
from gpulint.analysis.domains.shapes.steps import StepLoops
from gpulint.analysis.domains.shapes.tensors import TensorShapes

TRACKERS = (
    StepLoops,
    Benchmarking,
    TensorShapes,
    SizeReads,
    DynamicSizes,
    Growth,
    DataShapes,
    LoadedFields,
    Batches,
    Recompiling,
)
