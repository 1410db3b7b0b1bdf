"""One server, driven through pytest-lsp's client. Each test has a project of its own."""

import asyncio
import json
import subprocess
import sys

import pytest
from engine_support import BUG, HEADER, KERNEL, MENDED, RANDOM_BUG, SAFELY_FIXABLE, SAFELY_FIXED
from lsprotocol import types
from pytest_lsp import client_capabilities, make_test_lsp_client

import gpulint

HELPER = "import torch\n\n\ndef positions(x):\n    return torch.arange(x.shape[0], device=x.device)\n"
BROKEN_HELPER = HELPER.replace(", device=x.device", "")
CALLER = "from helpers import positions\n" + HEADER + "        return x + positions(x)\n"
WHOLE = types.Range(types.Position(0, 0), types.Position(999, 0))


def stretch(line, start, end_line, end):
    return types.Range(types.Position(line, start), types.Position(end_line, end))


class Editor:
    def __init__(self, client, loop, root):
        self.client, self.wait, self.root = client, loop.run_until_complete, root
        self.texts, self.version = {}, 0

    def uri(self, name):
        return (self.root / name).as_uri()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def open(self, name, text, language="python"):
        self.texts[name] = text
        item = types.TextDocumentItem(self.uri(name), language, 0, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def change(self, name, text, within=None):
        self.version += 1
        change = types.TextDocumentContentChangeWholeDocument(text)
        if within:
            change = types.TextDocumentContentChangePartial(within, text)
        self.texts[name] = applied(self.texts[name], [types.TextEdit(within, text)]) if within else text
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri(name))
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def close(self, name):
        del self.texts[name]
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.identifier(name)))

    def saved_elsewhere(self, files):
        self.write(files)
        events = [types.FileEvent(self.uri(name), types.FileChangeType.Changed) for name in files]
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams(events))

    def identifier(self, name):
        return types.TextDocumentIdentifier(name if ":" in name else self.uri(name))

    def diagnostics(self, name):
        """The server takes turns between files and requests, so as many answers outlast a round of checks."""
        for _ in range(len(self.texts) + 2):
            self.actions(name, only=["refactor"])
        return self.client.diagnostics[self.identifier(name).uri]

    def found(self, name):
        return [(one.code, one.range.start.line, one.range.start.character) for one in self.diagnostics(name)]

    def actions(self, name, only=None):
        params = types.CodeActionParams(self.identifier(name), WHOLE, types.CodeActionContext([], only))
        return list(self.ask(self.client.text_document_code_action_async(params)) or ())

    def apply(self, name, action):
        self.change(name, applied(self.texts[name], action.edit.changes[self.uri(name)]))

    def hover(self, name, line, word):
        at = types.Position(line, self.texts[name].split("\n")[line].index(word))
        found = self.ask(self.client.text_document_hover_async(types.HoverParams(self.identifier(name), at)))
        return found and found.contents.value

    def hints(self, name):
        params = types.InlayHintParams(self.identifier(name), WHOLE)
        return [
            (one.position.line, one.label)
            for one in self.ask(self.client.text_document_inlay_hint_async(params))
        ]

    def ask(self, request):
        return self.wait(asyncio.wait_for(request, 120))


def applied(text, edits):
    """As an editor that counts in UTF-16 would."""
    lines = [line.encode("utf-16-le") for line in (text + "\0").replace("\n", "\n\0").split("\0")]
    data = b"".join(lines)
    for edit in sorted(edits, key=lambda edit: edit.range.start, reverse=True):
        start, end = (
            len(b"".join(lines[: at.line])) + 2 * at.character for at in (edit.range.start, edit.range.end)
        )
        data = data[:start] + edit.new_text.encode("utf-16-le") + data[end:]
    return data.decode("utf-16-le")


@pytest.fixture(scope="module")
def connection():
    async def start():
        client = make_test_lsp_client()
        await client.start_io(sys.executable, "-m", "gpulint.lsp")
        capabilities = client_capabilities("visual-studio-code")
        capabilities.workspace.did_change_watched_files = None
        await client.initialize_session(types.InitializeParams(capabilities))
        return client

    loop = asyncio.new_event_loop()
    client = loop.run_until_complete(start())
    yield client, loop
    loop.run_until_complete(client.shutdown_session())
    loop.run_until_complete(client.stop())
    loop.close()


@pytest.fixture
def editor(connection, tmp_path):
    editor = Editor(*connection, tmp_path)
    editor.client.messages.clear()
    yield editor
    for name in list(editor.texts):
        editor.close(name)
    assert editor.client.messages == []


def test_unsaved_text_gives_the_commands_findings_and_nothing_is_written_or_run(editor):
    text = "open(__file__ + '.ran', 'w')\n" + BUG
    editor.write({"a.py": MENDED, "gpulint.toml": ""})
    editor.open("a.py", text)
    [shown] = editor.diagnostics("a.py")
    assert sorted(path.name for path in editor.root.iterdir()) == ["a.py", "gpulint.toml"]
    editor.write({"a.py": text})
    [finding] = gpulint.check([str(editor.root)])
    assert (shown.code, shown.range, shown.severity) == ("GPU101", stretch(7, 19, 7, 43), 1)
    assert shown.message == f"{finding.message}\nhelp: {finding.help}"
    assert [one.message for one in shown.related_information] == [one.label for one in finding.related] != []
    assert shown.code_description.href.startswith("file:") and shown.code_description.href.endswith(".md")
    editor.change("a.py", MENDED)
    assert editor.found("a.py") == []


def test_positions_and_fixes_hold_after_emoji_form_feeds_and_with_crlf(editor):
    text = ("\f\n" + MENDED.replace("return x", "a = '🙂🙂'; return x")).replace("\n", "\r\n")
    editor.open("a.py", text)
    editor.change("a.py", "", stretch(7, 54, 7, 71))
    assert "device" not in editor.texts["a.py"]
    assert editor.found("a.py") == [("GPU101", 7, 31)]
    editor.apply("a.py", editor.actions("a.py")[0])
    assert (editor.texts["a.py"], editor.found("a.py")) == (text, [])


def test_an_edit_refreshes_the_open_files_that_depend_on_it(editor):
    editor.write({"helpers.py": HELPER})
    editor.open("a.py", CALLER)
    assert editor.found("a.py") == []
    editor.open("helpers.py", HELPER)
    editor.change("helpers.py", BROKEN_HELPER)
    assert editor.found("a.py") == [("GPU101", 7, 19)]
    assert editor.diagnostics("a.py")[0].related_information[0].location.uri == editor.uri("helpers.py")
    editor.change("helpers.py", BROKEN_HELPER + "def (")
    assert editor.found("a.py") == [("GPU101", 7, 19)]
    editor.close("helpers.py")
    assert editor.found("a.py") == []


def test_files_that_change_on_disk_are_noticed_at_the_next_edit(editor):
    editor.write({"gpulint.toml": ""})
    editor.open("a.py", CALLER)
    for helper, expected in (
        (None, []),
        (BROKEN_HELPER, ["GPU101"]),
        (HELPER, []),
        (BROKEN_HELPER, ["GPU101"]),
    ):
        editor.write({"helpers.py": helper} if helper else {})
        editor.change("a.py", editor.texts["a.py"] + "\n")
        assert [code for code, *_ in editor.found("a.py")] == expected
    (editor.root / "helpers.py").unlink()
    editor.change("a.py", CALLER)
    assert editor.found("a.py") == []


def test_half_typed_code_keeps_the_findings_of_untouched_lines(editor):
    editor.open("a.py", BUG)
    assert editor.found("a.py") == [("GPU101", 6, 19)]
    editor.change("a.py", "def half(\n\n" + BUG)
    assert (editor.found("a.py"), editor.actions("a.py")) == ([("GPU101", 8, 19)], [])
    editor.change("a.py", BUG.replace("[0])", "[0], dev"))
    assert editor.found("a.py") == []
    editor.open("never.py", "def (")
    assert editor.found("never.py") == [("GPU001", 0, 4)]


def test_only_the_last_of_many_quick_edits_counts(editor):
    editor.open("a.py", MENDED)
    for number in range(50):
        editor.change("a.py", "\n" * number + BUG)
    assert editor.found("a.py") == [("GPU101", 55, 19)]


def test_unsafe_fixes_are_marked_and_left_out_of_fix_all(editor):
    editor.open("a.py", RANDOM_BUG + SAFELY_FIXABLE)
    titles = [action.title.partition(": ")[0] for action in editor.actions("a.py")]
    assert titles == [
        "Fix GPU102 (unsafe",
        "Silence GPU102 in this statement",
        "Fix GPU106",
        "Silence GPU106 in this statement",
        "Apply gpulint's safe fixes in this file",
    ]
    [everything] = editor.actions("a.py", only=["source.fixAll"])
    editor.apply("a.py", everything)
    assert editor.texts["a.py"] == RANDOM_BUG + SAFELY_FIXED


@pytest.mark.parametrize(("name", "text", "code"), [("a.py", BUG, "GPU101"), ("k.cu", KERNEL, "GPU501")])
def test_the_suppression_silences_its_finding(editor, name, text, code):
    editor.open(name, text, "python" if name == "a.py" else "cuda")
    before = [one for one, *_ in editor.found(name)]
    editor.apply(name, next(one for one in editor.actions(name) if one.title.startswith(f"Silence {code}")))
    assert code in before
    assert [one for one, *_ in editor.found(name)] == [one for one in before if one != code]


def test_configuration_is_picked_up_and_a_broken_one_gives_one_message(editor):
    editor.open("a.py", BUG)
    editor.open("b.py", RANDOM_BUG)
    editor.saved_elsewhere({"gpulint.toml": "selct = []"})
    for _ in range(2):
        editor.change("a.py", editor.texts["a.py"] + "\n")
        assert editor.found("a.py") == []
    assert "`selct` is an unknown key" in editor.client.messages.pop().message
    editor.saved_elsewhere({"gpulint.toml": 'ignore = ["GPU102"]'})
    assert (editor.found("a.py"), editor.found("b.py")) == ([("GPU101", 6, 19)], [])
    editor.saved_elsewhere({"gpulint.toml": 'exclude = ["a.py"]'})
    assert (editor.found("a.py"), editor.found("b.py")) == ([], [("GPU102", 6, 17)])


def test_a_baseline_hides_what_it_holds(editor):
    from gpulint.cli import main

    editor.write({"a.py": BUG, "gpulint.toml": 'baseline = "old.json"'})
    main([str(editor.root), "--write-baseline", str(editor.root / "old.json"), "-q"])
    editor.open("a.py", BUG + SAFELY_FIXABLE)
    assert editor.found("a.py") == [("GPU106", 11, 11)]


def test_each_workspace_folder_is_a_project(editor):
    editor.write(
        {"one/helpers.py": BROKEN_HELPER, "two/helpers.py": HELPER, "one/app/a.py": "", "two/app/a.py": ""}
    )
    editor.open("one/app/a.py", CALLER)
    editor.open("two/app/a.py", CALLER)
    assert editor.found("one/app/a.py") == []  # a lone file sees only its own folder
    folders = [types.WorkspaceFolder(editor.uri(name), name) for name in ("one", "two")]
    event = types.WorkspaceFoldersChangeEvent(folders, [])
    editor.client.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))
    assert (editor.found("one/app/a.py"), editor.found("two/app/a.py")) == ([("GPU101", 7, 19)], [])


def test_a_notebook_is_one_program_and_its_findings_stand_in_their_cells(editor):
    texts = ["%time import torch\nx = torch.ones(3, device='cuda')", "\nx.numpy()"]
    uris = [f"cell:{editor.root}/n.ipynb#{number}" for number in (1, 2)]
    cells = [types.NotebookCell(types.NotebookCellKind.Code, uri) for uri in uris]
    items = [types.TextDocumentItem(uri, "python", 0, text) for uri, text in zip(uris, texts, strict=True)]
    notebook = types.NotebookDocument(editor.uri("n.ipynb"), "jupyter-notebook", 0, cells)
    editor.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))
    assert (editor.found(uris[0]), editor.found(uris[1])) == ([], [("GPU106", 1, 0)])
    assert applied(texts[1], editor.actions(uris[1])[0].edit.changes[uris[1]]) == "\nx.cpu().numpy()"
    change = types.NotebookDocumentCellContentChanges(
        types.VersionedTextDocumentIdentifier(1, uris[0]),
        [types.TextDocumentContentChangePartial(stretch(1, 26, 1, 30), "cpu")],
    )
    event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(text_content=[change]))
    identifier = types.VersionedNotebookDocumentIdentifier(1, notebook.uri)
    editor.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(identifier, event))
    assert editor.found(uris[1]) == []
    closing = types.NotebookDocumentIdentifier(notebook.uri), [editor.identifier(uri) for uri in uris]
    editor.client.notebook_document_did_close(types.DidCloseNotebookDocumentParams(*closing))


def test_a_notebook_opened_as_json_is_checked_at_its_lines(editor):
    cells = [{"cell_type": "code", "source": SAFELY_FIXABLE.splitlines(keepends=True)}]
    text = json.dumps({"cells": cells}, indent=1)
    editor.open("n.ipynb", text, "json")
    [(code, line, _)] = editor.found("n.ipynb")
    assert code == "GPU106" and ".numpy()" in text.split("\n")[line]


SCRIPT = """\
import torch
side, size = torch.cuda.Stream(), 3
host = torch.ones(size, dtype=torch.float16)
layer = torch.nn.Linear(3, 3).cuda()
moved = host.cuda()
with torch.cuda.stream(side):
    twice = moved * 2
total = twice.sum().item()
lost = torch.softmax(torch.ops.other.thing(), 0)
back = moved.cpu()
class Net(torch.nn.Module):
    def forward(self, x):
        steps = torch.arange(4)
        return x + torch.ones(4, device=x.device)
"""


def test_hover_gives_the_device_dtype_and_stream_with_their_lines(editor):
    editor.open("a.py", SCRIPT)
    assert editor.hover("a.py", 4, "host") == "**tensor**\n- device: CPU (line 3)\n- dtype: float16 (line 3)"
    assert editor.hover("a.py", 7, "twice").split("\n")[1:] == [
        "- device: GPU (line 5)",
        "- dtype: float16 (line 3)",
        "- stream: `side` (line 6)",
    ]
    assert editor.hover("a.py", 3, "layer").startswith("**module**\n- device: GPU (line 4)")
    assert editor.hover("a.py", 8, "lost") == "**tensor**\n- device: unknown"
    assert editor.hover("a.py", 13, "x +") == "**tensor**\n- device: that of `x` (line 12)"
    assert editor.hover("a.py", 9, "cpu").startswith("**tensor** (the result)\n- device: CPU (line 10)")
    assert editor.hover("a.py", 1, "size") is None
    assert editor.hover("a.py", 2, "size") is None
    editor.change("a.py", "half = (\n" + SCRIPT)
    assert editor.hover("a.py", 5, "host").startswith("**tensor**\n- device: CPU (line 4)")


def test_hints_mark_host_work_and_a_setting_turns_them_off(editor):
    def configure(shown):
        settings = {"gpulint": {"inlayHints": shown}}
        editor.client.workspace_did_change_configuration(types.DidChangeConfigurationParams(settings))

    editor.open("a.py", SCRIPT)
    expected = [(4, "CPU → GPU"), (7, "waits"), (9, "GPU → CPU, waits"), (12, "CPU")]
    assert editor.hints("a.py") == expected
    configure(False)
    assert editor.hints("a.py") == []
    configure(True)
    assert editor.hints("a.py") == expected


def test_without_the_extra_the_command_says_what_to_install():
    program = "import sys; sys.modules['pygls'] = None; from gpulint.lsp import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "gpulint[lsp]" in done.stderr
