"""How a fault reads when only the run showed it."""

from __future__ import annotations

from typing import NamedTuple

from gpulint.findings import Severity


class Wording(NamedTuple):
    severity: Severity
    message: str
    help: str


_ERROR, _WARNING = Severity.ERROR, Severity.WARNING

FAULTS = {
    "GPU101": Wording(
        _ERROR,
        "a CPU tensor meets a GPU tensor, which raises",
        "make it on the other tensor's device with `device=`, or move it there with `.to()`",
    ),
    "GPU102": Wording(
        _WARNING,
        "a CPU tensor is copied to the GPU each time it is used, which is slow",
        "make it on the GPU with `device=`, or move it there once",
    ),
    "GPU103": Wording(
        _WARNING,
        "a tensor is made on the CPU and then copied to the GPU on every call, which is slow",
        "pass `device=` where it is made (for random values, this changes the sequence for a given seed)",
    ),
    "GPU104": Wording(
        _WARNING,
        "`Module.to()` does not move this, so it stays on the CPU while `forward` runs on the GPU",
        "register it: `register_buffer` or `nn.Parameter` for a tensor, `nn.ModuleList` for layers",
    ),
    "GPU105": Wording(
        _ERROR,
        "the converted tensor is dropped, and the program goes on with the original",
        "assign the result: a tensor's `.to()` returns a new tensor",
    ),
    "GPU106": Wording(
        _ERROR,
        "a GPU tensor is used where a CPU tensor is needed, which raises",
        "call `.cpu()` on it first",
    ),
    "GPU107": Wording(
        _WARNING,
        "each pass of this loop waits for the GPU, where one read would do, which is slow",
        "keep the values on the GPU, and read them together, with one `.tolist()` or `.item()`",
    ),
    "GPU202": Wording(
        _ERROR,
        "two streams use the same memory with nothing to order them, so results can be silently wrong",
        "make the later stream `wait_stream` the earlier, and `record_stream` a tensor used on another",
    ),
    "GPU203": Wording(
        _ERROR,
        "the host uses memory that a `non_blocking` copy still has, so data can be silently wrong",
        "record an event after the copy, and synchronise on it before this",
    ),
    "GPU204": Wording(
        _ERROR,
        "a buffer is used while an asynchronous collective still has it, so data can be silently wrong",
        "call `wait()` on the handle first",
    ),
    "GPU205": Wording(
        _WARNING,
        "the clock stops while the GPU work is still queued, so it times only the launches",
        "call `torch.cuda.synchronize()` before reading the clock, or time with CUDA events",
    ),
    "GPU206": Wording(
        _ERROR,
        "this memory is read before it is written, so results can be silently wrong",
        "allocate it with `torch.zeros`, or write all of it before it is read",
    ),
    "GPU207": Wording(
        _ERROR,
        "these are not valid `cu_seqlens`, so the kernel raises or leaves output unwritten",
        "pass int32 offsets on the GPU that start at 0 and add up the lengths",
    ),
    "GPU208": Wording(
        _ERROR,
        "this variable is set after CUDA has read it, so it is silently ignored",
        "set it before `import torch`",
    ),
    "GPU301": Wording(
        _ERROR,
        "this runs in TF32, and the result is silently wrong for a use that needs float32",
        "set `torch.backends.cuda.matmul.allow_tf32` and `torch.backends.cudnn.allow_tf32` to False",
    ),
    "GPU302": Wording(
        _ERROR,
        "the old TF32 switch is read after the new one was set differently, which raises",
        "use only `fp32_precision`, or only `allow_tf32`",
    ),
    "GPU401": Wording(
        _WARNING,
        "cuDNN benchmarking is on while input shapes keep changing, so it keeps searching, which is slow",
        "turn `torch.backends.cudnn.benchmark` off, or pad the inputs to a few fixed shapes",
    ),
    "GPU402": Wording(
        _WARNING,
        "benchmarking is on beside determinism, so runs can still silently differ",
        "set `torch.backends.cudnn.benchmark = False` when runs must repeat",
    ),
    "GPU403": Wording(
        _WARNING,
        "this is compiled again for each new shape or integer, which is slow",
        "drop `dynamic=False`, or pad the inputs to a few fixed shapes",
    ),
    "GPU507": Wording(
        _ERROR,
        "this access has no mask for its last block, and runs past the end of the tensor",
        "pass `mask=offsets < size`",
    ),
    "GPU502": Wording(
        _ERROR,
        "the kernel launched here fails, and the error is raised later, at some other call",
        "mend the launch, and check its status where it is made with `C10_CUDA_KERNEL_LAUNCH_CHECK()`",
    ),
    "GPU601": Wording(
        _ERROR,
        "this is on another GPU than the one that its operation or its rank works on",
        'name the device, or set it first: `.cuda()` and `"cuda"` mean the current GPU',
    ),
    "GPU602": Wording(
        _ERROR,
        "the ranks disagree on this collective, so the job hangs",
        "call the same collectives, in the same order, on every rank",
    ),
    "GPU603": Wording(
        _ERROR,
        "this uses CUDA in a child that was forked after CUDA had started, which raises",
        'keep the child on the CPU, or start it with "spawn"',
    ),
}
