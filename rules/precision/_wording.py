"""Phrases that the rules about TF32 share."""

from __future__ import annotations

from gpulint.analysis.domains.precision.events import Float32Op
from gpulint.analysis.domains.switches.events import Setting
from gpulint.analysis.facts import Facts

KINDS = {"matmul": "matmuls", "conv": "convolutions", "rnn": "RNNs", "onnxruntime": "models"}
_OLD_OFF = {"matmul": "torch.backends.cuda.matmul.allow_tf32 = False"}
_NEW_OWNER = {"matmul": "cuda.matmul", "conv": "cudnn.conv", "rnn": "cudnn.rnn"}


def named(work: Float32Op) -> str:
    return f"`{work.name}`"


def blamed(setting: Setting) -> str:
    if setting.span is None:
        return "PyTorch's default"
    return setting.spelling if " CUDA " in setting.spelling else f"`{setting.spelling}`"


def turning_off(facts: Facts, work: Float32Op) -> str:
    """The narrowest statement that does it, in the API that the program uses."""
    if work.switch == "onnxruntime":
        return '("CUDAExecutionProvider", {"use_tf32": 0})'
    spellings = (setting.spelling for setting in (work.setting, work.partly_off) if setting)
    # The two APIs do not mix, so the new one is advised only to those who use it.
    if any(spelling.endswith("fp32_precision") for spelling in spellings):
        return f'torch.backends.{_NEW_OWNER[work.switch]}.fp32_precision = "ieee"'
    if work.setting.spelling == "torch.set_float32_matmul_precision":
        return 'torch.set_float32_matmul_precision("highest")'
    version = facts.target.torch_version
    if work.setting.span is None and not work.partly_off and version and version >= (2, 9):
        return f'torch.backends.{_NEW_OWNER[work.switch]}.fp32_precision = "ieee"'
    return _OLD_OFF.get(work.switch, "torch.backends.cudnn.allow_tf32 = False")
