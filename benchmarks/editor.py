"""Times the language server from an edit to its findings, beside flake8 on the same file.

Run it as `make benchmark-editor`. Times are by the clock, through a real client, so use an idle machine.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lsprotocol import types
from pytest_lsp import make_test_lsp_client
from releases import unpacked
from speed import FLAKE8, LARGE, peer

MODELS = {
    "timm==1.0.11": "timm/models/fastvit.py",
    "diffusers==0.31.0": "diffusers/models/autoencoders/autoencoder_kl_cogvideox.py",
    LARGE: "transformers/models/llama/modeling_llama.py",
}
FAULT = (
    "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return x + torch.ones(3)\n"
)


class Editor:
    """Holds one file open."""

    async def open(self, file: Path) -> None:
        self.client, self.uri, self.version = make_test_lsp_client(), file.as_uri(), 0
        await self.client.start_io(sys.executable, "-m", "gpulint.lsp")
        top = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        await self.client.initialize_session(
            types.InitializeParams(types.ClientCapabilities(), root_uri=top.as_uri())
        )
        item = types.TextDocumentItem(self.uri, "python", 0, file.read_text())
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await self.client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)

    async def edit(self, text: str) -> int:
        """Returns the number of findings."""
        self.version += 1
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        await self.client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        return len(self.client.diagnostics[self.uri])

    def megabytes(self) -> float:
        size = subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.client._server.pid)])
        return int(size) / 1024

    async def close(self) -> None:
        await self.client.shutdown_session()
        await self.client.stop()


def edited(text: str, number: int) -> str:
    """Puts a line into a `forward` in the middle of the file. Every other time it is a fault."""
    lines = text.split("\n")
    starts = [
        row for row, line in enumerate(lines) if line.startswith("    def forward(self, ") and line[-1] == ":"
    ]
    row = starts[len(starts) // 2]
    name = lines[row].split(", ")[1].partition(")")[0].partition(":")[0]
    device = "" if number % 2 else f", device={name}.device"
    lines.insert(row + 1, f"        {name} = {name} + torch.ones({number + 2}{device})")
    return "\n".join(lines)


async def latency(file: Path, flake8: str, repeats: int) -> None:
    """The two tools take turns, so that the machine's load falls on both alike."""
    editor, text, rounds, counts = Editor(), file.read_text(), [], []
    began = time.perf_counter()
    await editor.open(file)
    opening = time.perf_counter() - began
    for number in range(repeats):
        began = time.perf_counter()
        subprocess.run([flake8, "--isolated", file], stdout=subprocess.DEVNULL)
        between = time.perf_counter()
        counts.append(await editor.edit(edited(text, number)))
        rounds.append((between - began, time.perf_counter() - between))
    await editor.close()
    if counts[1] <= counts[0]:
        sys.exit(f"the fault that was put into {file} was not reported")
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    lines = text.count("\n")
    print(
        f"| `{file.name}` | {lines:,} | {opening:.1f} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |",
        flush=True,
    )


async def memory(edits: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, editor, sizes = Path(folder, "net.py"), Editor(), []
        file.write_text(FAULT)
        await editor.open(file)
        for number in range(1, edits + 1):
            await editor.edit(FAULT + f"def f{number}(y):\n    return y + torch.ones({number})\n")
            if number in (edits // 10, edits):
                sizes.append(f"{editor.megabytes():.1f} MB after {number:,}")
        await editor.close()
    print(f"\nMemory over edits of a small file: {', '.join(sizes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", type=Path, help="model files (default: one each of three libraries)"
    )
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--edits", type=int, default=1000, help="over which memory is watched")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent.parent / "build/benchmark")
    flags = parser.parse_args()
    flags.work.mkdir(parents=True, exist_ok=True)
    flake8, files = peer(FLAKE8, flags.work.resolve()), flags.files
    files = files or [unpacked(release, flags.work) / name for release, name in MODELS.items()]
    print("| File | Lines | First | flake8 | Edit | Ratio |\n| --- | ---: | ---: | ---: | ---: | ---: |")
    for file in files:
        asyncio.run(latency(file.resolve(), flake8, flags.repeats))
    if flags.edits:
        asyncio.run(memory(flags.edits))


if __name__ == "__main__":
    main()
