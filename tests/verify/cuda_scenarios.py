"""Programs for the CUDA backend on the stand-in. Run as a script, it prints each one's failure, or null."""

import json
import os
import sys
import threading
import time
import traceback
from types import SimpleNamespace

import stand_in_cuda as gpu
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.cuda import _gpu_trace as trace

from gpulint.runtime import cuda, journal, sites, timeline, watch
from gpulint.runtime.probes import clocks, offsets
from gpulint.runtime.settings import Settings
from gpulint.runtime.state import block_of

records = []


def faults(weight="alone"):
    return [each["code"] for each in records if each["kind"] == "fault" and each["weight"] == weight]


def reached():
    return {each["what"] for each in records if each["kind"] == "reached"}


def rand(*sizes, device="cuda"):
    return torch.rand(*sizes, device=device)


def check_an_event_orders_only_what_came_before_it():
    tick = timeline.launch(1, kernel=True)
    trace.EventRecordCallbacks.fire_callbacks(7, 1)
    later = timeline.launch(1, kernel=True)
    assert not timeline.finished(1, tick, 2)
    trace.EventWaitCallbacks.fire_callbacks(7, 2)
    assert timeline.finished(1, tick, 2) and not timeline.finished(1, later, 2)
    assert not timeline.finished(1, tick, None)
    trace.EventSynchronizationCallbacks.fire_callbacks(7)
    assert timeline.finished(1, tick, None) and not timeline.finished(1, later, None)


def check_errors_are_read_as_they_stand_in_torch():
    for message in (
        "Expected all tensors to be on the same device, but got mat2 is on cpu",
        "Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor) should be the same",
        "indices should be either on cpu or on the same device as the indexed tensor (cpu)",
        "Expected a 'cuda' device type for generator but found 'cpu'",
    ):
        assert cuda._MIXED.search(message) and not cuda._NEEDS_HOST.search(message)
    assert cuda._NEEDS_HOST.search("'lengths' argument should be a 1D CPU int64 tensor")
    assert not cuda._MIXED.search("mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)")


def check_a_forked_worker_leaves_the_driver_alone():
    rand(4)
    torch.ones(4).numpy()
    assert gpu.recorded("is_pinned")
    if not (child := os.fork()):
        gpu.calls.clear()
        torch.stack([torch.ones(4), torch.empty(4).zero_()]).numpy()
        os._exit(len(gpu.calls))
    assert os.waitpid(child, 0)[1] == 0


def _probed_work(weight, lengths):
    """Work for each probe that reads the device."""
    fresh = torch.empty(2, 4, 8, 8, device="cuda")
    torch.isclose(F.conv2d(rand(2, 4, 8, 8), weight), rand(1))
    torch.normal(fresh.exp(), 1.0)
    for width in range(8, 12):
        F.conv2d(rand(1, 4, 8, width), weight)
    library = SimpleNamespace(attend_varlen=lambda q, cu_seqlens: q)
    offsets._watch(library)
    library.attend_varlen(fresh, lengths)


def check_no_probe_waits_during_capture():
    torch.backends.cudnn.benchmark = True
    weight, lengths = rand(4, 4, 3, 3), torch.arange(3, dtype=torch.int32, device="cuda")
    _probed_work(weight, lengths)
    assert {"stream", "device", "equal", "tolist", "get_rng_state"} <= {*sum(gpu.recorded("wait"), ())}
    rounded = F.conv2d(rand(2, 4, 8, 8), weight)
    loss = torch.empty(4, device="cuda").mul(rand(4).requires_grad_()).sum()
    graph = torch.cuda.CUDAGraph()
    gpu.calls.clear()
    graph.capture_begin()
    _probed_work(weight, lengths)
    torch.isclose(rounded, rounded)
    loss.backward()
    graph.capture_end()
    assert gpu.recorded("wait") == []


def check_another_thread_does_not_wait_during_capture():
    torch.cuda.CUDAGraph().capture_begin()
    gpu.now.capturing = False  # as the other thread's stream sees it
    other = threading.Thread(target=lambda: gpu.record("made", torch.empty(4, device="cuda").shape))
    other.start()
    other.join()
    assert gpu.calls == [("made", (4,))]


def check_a_capture_that_torch_did_not_begin():
    gpu.now.capturing = True
    torch.empty(4, device="cuda")
    assert gpu.calls == []


def check_capturing_launches_nothing():
    x, graph = rand(4), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    began = time.time()
    graph.capture_begin()
    x.sin()
    gpu.JITFunction().run(x, grid=(1,), warmup=False)
    graph.capture_end()
    assert time.time() - began >= 0 and not timeline.queued() and faults() == []


def check_a_replay_overwrites_what_was_unwritten():
    x, out, graph = rand(4), rand(4), torch.cuda.CUDAGraph()
    graph.capture_begin()
    out.copy_(x)
    graph.capture_end()
    out.copy_(torch.empty(4, device="cuda"))
    assert block_of(out).twin
    graph.replay()
    out.tolist()
    assert faults() == []


def _timed(launch, wait=lambda: None):
    rand(4)
    torch.cuda.synchronize()
    began = time.time()
    rand(4)
    torch.cuda.synchronize()
    launch()
    wait()
    return time.time() - began


def check_a_timed_replay_is_not_settled():
    _timed(torch.cuda.CUDAGraph().replay)
    assert "settled" not in reached() and faults("support") == ["GPU205"]


def check_a_timed_triton_launch_is_not_settled():
    _timed(lambda: gpu.JITFunction().run(grid=(1,), warmup=False))
    assert "settled" not in reached() and faults("support") == ["GPU205"]


def check_a_replay_or_compilation_that_leaves_nothing_queued():
    _timed(torch.cuda.CUDAGraph().replay, torch.cuda.synchronize)
    _timed(lambda: gpu.JITFunction().run(grid=(1,), warmup=True))
    assert "settled" in reached() and faults("support") == faults() == []


def check_the_wait_of_a_probe_excuses_nothing():
    rand(4).sin()
    torch.empty(4, device="cuda")
    with torch._C.DisableTorchFunction():  # No call accounts for the op, as in an extension.
        torch.empty(4, device="cuda")
    assert gpu.recorded("wait") and timeline.queued()


def _precisions():
    return [torch._C._get_fp32_precision_getter("cuda", op) for op in ("all", "matmul", "conv", "rnn")]


def _use_tf32():
    x = rand(1, 4, 4, 4)
    F.conv2d(x, rand(4, 4, 1, 1)) @ x
    assert "tf32" in reached()


def check_the_default_precision_stays_a_default():
    def after_turning_off():
        torch.backends.fp32_precision = "ieee"
        turned_off = _precisions()
        torch.backends.fp32_precision = "none"
        return turned_off, _precisions()

    before = after_turning_off()
    _use_tf32()
    assert after_turning_off() == before


def check_an_inherited_precision_stays_inherited():
    for owner in (torch.backends, torch.backends.cudnn):
        owner.fp32_precision = "tf32"
        _use_tf32()
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
        owner.fp32_precision = "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"


def check_an_explicit_precision_is_off_for_the_twin_and_stays_explicit():
    torch.backends.fp32_precision = torch.backends.cuda.matmul.fp32_precision = "tf32"
    assert cuda.Cuda.run_exactly(None, _precisions, (), {}, "matmul")[1] == "ieee"
    assert torch.backends.fp32_precision == "tf32"
    torch.backends.fp32_precision = "ieee"
    assert _precisions()[:2] == ["ieee", "tf32"]


def check_a_pinned_buffer_is_meant_to_be_on_the_host():
    def assign(source):
        target = rand(4)
        for _ in range(4):
            target[:] = source

    pinned = torch.zeros(4)
    pinned.untyped_storage().pinned = True
    assign(pinned)
    assert faults() == []
    assign(torch.zeros(4))
    assert set(faults()) == {"GPU102"}


def check_delayed_work_is_overtaken_by_what_does_not_wait_for_it():
    side, default = torch.cuda.Stream(), torch.cuda.current_stream()
    x = rand(4)
    side.wait_stream(default)
    with torch.cuda.stream(side):
        y = x.sin()
    y.cos()
    first, second, third = (cycles for *_, cycles in gpu.recorded("sleep"))
    assert first == second and 0 < third <= second / 2


def check_delayed_streams_are_those_of_the_op():
    rand(4, device="cuda:1")
    assert [call[:2] for call in gpu.recorded("sleep")] == [(1, 0)]


def check_delayed_downloads_give_the_host_time_to_read():
    x, target = rand(4), torch.zeros(4, pin_memory=True)
    torch.cuda.synchronize()
    gpu.calls.clear()
    target.copy_(x, non_blocking=True)
    assert len(gpu.recorded("sleep")) == 1


def check_a_wait_for_one_gpu_is_no_wait_for_another():
    for wait in (torch.cuda.synchronize, lambda index: torch.cuda.current_stream(index).synchronize()):
        rand(4, device="cuda:0"), rand(4, device="cuda:1")
        wait(0)
        assert [last for _, last in timeline.queued()] == [timeline.tick]
        wait(1)
        assert timeline.queued() == []


def check_a_copy_between_gpus_orders_both():
    x, y = rand(4, device="cuda:0"), rand(4, device="cuda:1")
    for source, target in ((x, y), (y, x)):
        target.copy_(source)
        source.add_(1), target.add_(1)
    assert faults() == []


def check_a_collective_on_another_gpu_stays_in_flight():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    x = rand(4, device="cuda:1")
    dist.all_reduce(x, async_op=True)
    torch.cuda.synchronize(1)
    x.sin()
    assert faults() == []
    dist.all_reduce(x, async_op=True)
    torch.cuda.synchronize(0)
    x.sin()
    assert faults() == ["GPU204"]


def check_a_twin_fails_no_assertion_on_the_device():
    chances = torch.empty(4, device="cuda").abs() + 0.5
    torch.multinomial(chances, 1)
    torch.bernoulli(chances)
    F.binary_cross_entropy(chances, rand(4))
    rand(4).index_select(0, chances.long())
    assert gpu.recorded("assertion") == []
    assert block_of(chances.sin()).twin and block_of(torch.normal(chances, 1.0)).twin


def run(name, scenario):
    global records
    variant = "delayed" if name.startswith("check_delayed") else ""
    here = (os.path.realpath(__file__),)
    settings = Settings("", device="cuda", files=here, flagged=here, variant=variant)
    journal.configure(settings)
    sites.configure(settings)
    records = journal.divert()
    gpu.install()
    clocks.install()
    watch.start()
    scenario()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        if not (child := os.fork()):  # The hooks cannot be taken out again.
            failure = None
            try:
                run(name, globals()[name])
            except Exception:
                failure = traceback.format_exc()
            print(json.dumps([name, failure]), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
