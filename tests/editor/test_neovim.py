"""A real editor, with the configuration that the manual gives."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from engine_support import BUG, MENDED

STEPS = """
local seen = {}
local function await(condition) assert(vim.wait(120000, condition, 20), "timed out") end
vim.cmd.edit("net.py")
await(function() return #vim.diagnostic.get(0) > 0 end)
local finding = vim.diagnostic.get(0)[1]
seen.finding = { finding.code, finding.lnum, finding.col }
await(function() return #vim.lsp.inlay_hint.get({ bufnr = 0 }) > 0 end)
seen.hint = vim.lsp.inlay_hint.get({ bufnr = 0 })[1].inlay_hint.label
vim.api.nvim_win_set_cursor(0, { finding.lnum + 1, finding.col })
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.title:find("^Fix") end })
await(function() return #vim.diagnostic.get(0) == 0 end)
vim.cmd("silent write")
vim.fn.writefile({ vim.json.encode(seen) }, "seen.json")
"""


@pytest.mark.skipif(not shutil.which("nvim"), reason="Neovim is not installed")
def test_neovim_shows_a_finding_applies_its_fix_and_sees_it_go(tmp_path):
    page = (Path(__file__).parents[2] / "docs/editors.md").read_text(encoding="utf-8")
    files = {"init.lua": re.search(r"```lua\n(.*?)```", page, re.S)[1], "steps.lua": STEPS, "net.py": BUG}
    for name, text in {**files, "gpulint.toml": ""}.items():
        (tmp_path / name).write_text(text)
    homes = {f"XDG_{kind}_HOME": str(tmp_path / ".home") for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    command = ["nvim", "--headless", "-u", "init.lua", "-c", "luafile steps.lua", "-c", "qall!"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | homes | {"PATH": path}, capture_output=True, timeout=400
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads((tmp_path / "seen.json").read_text()) == {"finding": ["GPU101", 6, 19], "hint": "CPU"}
    assert (tmp_path / "net.py").read_text() == MENDED
