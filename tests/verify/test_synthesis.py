"""Plain `--verify`: the rules' findings, and the calls that are made up to reach them."""

import os
import subprocess
import sys
import textwrap
from dataclasses import replace

import pytest

import gpulint
from gpulint.findings import Finding, Place, Position, Severity
from gpulint.verify import VerifyOptions, runs, verify

pytest.importorskip("torch")

LIBRARY = '''
import torch
from torch import nn


class BlockConfig:
    def __init__(self, hidden_size=65536, num_heads=64, relative=False):
        self.hidden_size, self.num_heads, self.relative = hidden_size, num_heads, relative


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.mix = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(self, states, extra, mode="plain"):
        open("litter", "w").close()
        batch, length, _ = states.shape
        states = self.mix(states) + extra["bias"] @ states.new_ones(7, 1)
        if mode == "shifted":
            states = states + torch.arange(length)[:, None]
        return states


def checksum(codes):
    """
    >>> checksum(torch.tensor([7, 7, 12345]))
    """
    assert codes.sum() == 12359
    return codes * torch.arange(3)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv2d(701, 1, 1)

    def forward(self, latent):
        mixed = self.mix(torch.cat([latent, latent[:, :1]], dim=1))
        return mixed + torch.ones(mixed.shape)


class Tagger:
    def __init__(self):
        raise OSError("no checkpoint")

    def tag(self, x):
        print(self.label)
        return x * torch.ones(x.shape)


def unfinished(x):
    y = x * torch.ones(x.shape)
    raise NotImplementedError(y.sum())
'''


def write(folder, name, source):
    (folder / name).write_text(textwrap.dedent(source))
    return str(folder / name)


def test_findings_are_reproduced_and_their_scripts_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path, "library.py", LIBRARY)
    options = VerifyOptions(device="emulated", keep="kept", timeout=300)
    findings = gpulint.check([path], strict=True, select="GPU101")
    block, checksum, decoder, tagger, unfinished = verify(findings, [path], options)
    assert [each.verification.verdict for each in (block, checksum, decoder, tagger)] == ["reproduced"] * 4
    assert "without its constructor" in tagger.verification.evidence
    assert "same device" in block.verification.evidence
    assert unfinished.verification.verdict == "illustrated"
    assert "NotImplementedError" in unfinished.verification.evidence
    assert not (tmp_path / "litter").exists()
    (script,) = (tmp_path / "kept").glob(f"library_{block.place.start.row}_*_GPU101.py")
    assert subprocess.run([sys.executable, script, "cpu"]).returncode == 0


def test_a_mixins_method_is_called_through_a_subclass(tmp_path):
    base = """
        import torch
        class Shifting:
            def shifted(self, x, table):
                if table is None:
                    table = super().by * torch.arange(len(x))
                return x * table.float()
    """
    heir = """
        import torch
        from base import Shifting
        class Doubling(torch.nn.Module):
            by = 2
        class Shifter(Shifting, Doubling):
            pass
    """
    paths = [write(tmp_path, "base.py", base), write(tmp_path, "heir.py", heir)]
    finding = Finding("GPU101", Severity.ERROR, "", Place(paths[0], Position(6, 34), Position(6, 54)))
    options = VerifyOptions(device="emulated", keep=str(tmp_path / "kept"), timeout=300)
    (judged,) = verify([finding], paths, options)
    assert judged.verification.verdict == "reproduced"
    assert "Shifter(" in next((tmp_path / "kept").iterdir()).read_text()


def test_findings_outside_functions(tmp_path):
    source = """
        import torch
        torch.backends.cuda.matmul.allow_tf32 = True
        if __name__ == "__main__":
            torch.ones(2, device="cuda") + torch.ones(2)
    """
    path = write(tmp_path, "top.py", source)
    findings = [
        Finding(code, Severity.ERROR, "", Place(path, Position(row, 1), Position(row, 45)))
        for code, row in (("GPU304", 3), ("GPU101", 5))
    ]
    judged = verify(findings, [path], VerifyOptions(device="emulated"))
    assert [each.verification.verdict for each in judged] == ["reproduced"] * 2


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import os\ndef f(x):\n    os.kill(os.getpid(), 9)\n", "crashed"),
        ("import os\ndef f(x):\n    os._exit(3)\n", "exited with status 3"),
    ],
)
def test_code_that_cannot_run_gets_a_reason(tmp_path, source, reason):
    path = write(tmp_path, "broken.py", source)
    finding = Finding("GPU101", Severity.ERROR, "", Place(path, Position(3, 5), Position(3, 9)))
    (judged,) = verify([finding], [path], VerifyOptions(device="emulated"))
    assert judged.verification.verdict == "inconclusive"
    assert reason in judged.verification.evidence


def test_a_module_that_cannot_be_imported_is_tried_once(tmp_path, monkeypatch):
    launches, watch = [], runs.watch
    monkeypatch.setattr(runs, "watch", lambda launch, *rest: launches.append(launch) or watch(launch, *rest))
    path = write(tmp_path, "broken.py", "import missing_package\ndef f(x):\n    pass\n    pass\n")
    places = [Place(path, Position(row, 5), Position(row, 9)) for row in (3, 4)]
    findings = [Finding("GPU101", Severity.ERROR, "", place) for place in places]
    judged = verify(findings, [path], VerifyOptions(device="emulated"))
    reason = "the module cannot be imported: ModuleNotFoundError: No module named 'missing_package'"
    assert [each.verification.evidence for each in judged] == [reason] * 2
    assert sum(launch.settings.synthesised for launch in launches) == 1


def test_the_run_on_a_gpu_gets_a_fresh_copy(tmp_path, monkeypatch):
    """The emulator stands in for the GPU, behind the same launches."""
    launches, watch = [], runs.watch

    def pretend(launch, *rest):
        launches.append(launch)
        run = watch(replace(launch, settings=launch.settings._replace(device="emulated")), *rest)
        run.others["started"] = [{"backend": "cuda"}]
        return run

    monkeypatch.setattr(runs, "watch", pretend)
    monkeypatch.chdir(tmp_path)
    source = "import os, torch\nos.remove('once')\ndef f(x):\n    return x + torch.ones(x.shape)\n"
    path, once = write(tmp_path, "library.py", source), write(tmp_path, "once", "")
    finding = Finding("GPU101", Severity.ERROR, "", Place(path, Position(4, 16), Position(4, 35)))
    (judged,) = verify([finding], [path], VerifyOptions())
    assert (judged.verification.verdict, judged.verification.backend) == ("reproduced", "cuda")
    assert [launch.settings.device for launch in launches] == ["auto", "emulated", "cuda"]
    assert all(launch.scratch for launch in launches) and os.path.exists(once)
