"""The parts of the CUDA backend that need no GPU: torch's trace hooks, and reading torch's errors."""

import subprocess
import sys

import pytest

pytest.importorskip("torch")

# In a process of its own, because the hooks cannot be taken out again.
PROGRAM = """
from torch.cuda import _gpu_trace as trace
from gpulint.runtime import cuda, timeline
from gpulint.runtime.state import Call, thread

cuda.Cuda()
tick = timeline.launch(1, kernel=True)
trace.EventRecordCallbacks.fire_callbacks(7, 1)
later = timeline.launch(1, kernel=True)
assert not timeline.finished(1, tick, 2)
trace.EventWaitCallbacks.fire_callbacks(7, 2)
assert timeline.finished(1, tick, 2) and not timeline.finished(1, later, 2)
assert not timeline.finished(1, tick, None)
trace.EventSynchronizationCallbacks.fire_callbacks(7)
assert timeline.finished(1, tick, None) and not timeline.finished(1, later, None)

thread.call = Call("add", False)  # a probe's own wait
trace.StreamSynchronizationCallbacks.fire_callbacks(1)
assert not timeline.finished(1, later, None)
thread.call = None
trace.DeviceSynchronizationCallbacks.fire_callbacks()
assert timeline.finished(1, later, None)

# As they stand in torch's libraries.
for message in (
    "Expected all tensors to be on the same device, but got mat2 is on cpu",
    "Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor) should be the same",
    "indices should be either on cpu or on the same device as the indexed tensor (cpu)",
    "Expected a 'cuda' device type for generator but found 'cpu'",
):
    assert cuda._MIXED.search(message) and not cuda._NEEDS_HOST.search(message)
assert cuda._NEEDS_HOST.search("'lengths' argument should be a 1D CPU int64 tensor")
assert not cuda._MIXED.search("mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)")
"""


def test_waits_and_errors_reach_the_probes():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
