"""The engine as the server keeps it: it must agree with a fresh one, end stale work, and not grow."""

import gc
import json
import random

from engine_support import BUG, HEADER, MENDED

from gpulint.engine.linter import Linter
from gpulint.engine.settings import Options
from gpulint.lsp.documents import Buffer, Document
from gpulint.lsp.session import Session
from gpulint.source.python.lower import lower
from gpulint.source.python.plain import node_to_plain
from gpulint.source.text import SourceText

LAUNCH = '#include <torch/extension.h>\n#include "s.h"\n__global__ void k(float* p) {}\n'
LAUNCH += "void run(torch::Tensor x) { k<<<1, 1, 0, pick()>>>(x.data_ptr<float>()); }\n"
VERSIONS = {
    "helpers.py": [
        "import torch\ndef make(x):\n    return torch.arange(x.shape[0])\n",
        "import torch\ndef make(x):\n    return torch.arange(x.shape[0], device=x.device)\n",
        "import torch\ndef make(x):\n    return x + torch.randn(3)\n",
        "from deeper import make\n",
        "import deeper\ndef make(x):\n    return deeper.make(x)\n",
    ],
    "deeper.py": ["import torch\ndef make(x):\n    return torch.ones(2)\n", "def make(x):\n    return x\n"],
    "net.py": ["from helpers import make\n" + HEADER + "        return x + make(x)\n", BUG, MENDED],
    "k.cu": [LAUNCH, "\n" + LAUNCH],
    "s.h": [
        "inline cudaStream_t pick() { return 0; }\n",
        "inline cudaStream_t pick() { return at::cuda::getCurrentCUDAStream(); }\n",
    ],
}


class Stale(BaseException):
    pass


def show(session, texts):
    documents = {path: Document(path, {0: Buffer(path, text, "utf-16")}) for path, text in texts.items()}
    session.update(documents, (), relist=False)


def test_after_any_edits_and_interruptions_it_agrees_with_a_fresh_run(tmp_path):
    chance, polls_left, interruptions, seen = random.Random(1), [-1], 0, set()

    def poll():
        polls_left[0] -= 1
        if polls_left[0] == 0:
            raise Stale

    (tmp_path / "gpulint.toml").touch()
    session, texts = (
        Session("utf-16", poll),
        {str(tmp_path / name): VERSIONS[name][0] for name in ("net.py", "k.cu")},
    )
    for _ in range(40):
        name = chance.choice(list(VERSIONS))
        path, text = tmp_path / name, chance.choice(VERSIONS[name])
        if name in ("net.py", "k.cu") or chance.random() < 0.5:
            texts[str(path)] = text
        else:
            texts.pop(str(path), None)
            path.write_text(text) if chance.random() < 0.8 else path.unlink(missing_ok=True)
        show(session, texts)
        polls_left[0] = chance.randrange(1, 12)
        try:
            [session.findings(one) for one in texts]
        except Stale:
            interruptions += 1
            show(session, texts)
        polls_left[0] = -1
        fresh = Linter(Options(cache=False), {one: text.encode() for one, text in texts.items()})
        for one in texts:
            assert session.findings(one) == fresh.check([one])
            seen.update(finding.code for finding in session.findings(one))
    assert interruptions > 5 and {"GPU101", "GPU501"} <= seen


def test_nothing_is_kept_of_earlier_edits(tmp_path):
    edits = 30
    session, path, counts = Session("utf-16", lambda: None), str(tmp_path / "a.py"), []
    for number in range(2 * edits):
        show(session, {path: BUG + f"def f{number}(y):\n    return y + torch.ones({number})\n"})
        assert session.findings(path)
        if number % edits == edits - 1:
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < edits


def test_parsing_in_parts_lowers_to_the_same_and_reuses_what_is_unchanged():
    text = BUG + '@a\n# why\n@b(\n1)\ndef f():\n    """\ndef inside():\n"""\nx = (1\n@ 2)\nclass C: pass\n'
    parts, trees = {}, []
    for version in text, "# moved\n" + text.replace("arange", "ones"):
        source = SourceText("a.py", version)
        assert json.dumps(lower(source, parts), default=node_to_plain) == json.dumps(
            lower(source), default=node_to_plain
        )
        trees.append(list(parts.values()))
    assert [old is new for old, new in zip(*trees, strict=True)] == [False, False, True, True]
