"""Speaks the protocol. The engine works on a thread of its own, and an edit ends whatever it is doing."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from gpulint import __version__
from gpulint.engine.settings import UsageError
from gpulint.lsp import diagnostics, inspection
from gpulint.lsp.documents import Buffer, Document
from gpulint.lsp.session import Session

T = TypeVar("T")

_WATCHED = (
    "**/{*.py,*.ipynb,*.cu,*.cuh,*.cpp,*.cc,*.cxx,*.h,*.hpp,*.hip,*.toml,*.yaml,*.yml,*.json,.gitignore}"
)


class _Stale(BaseException):
    """Not an `Exception`, which the engine would report as its own failure."""


class Server(LanguageServer):
    def __init__(self) -> None:
        cells = types.NotebookDocumentFilterWithCells(cells=[types.NotebookCellLanguage("python")])
        super().__init__(
            "gpulint", __version__, notebook_document_sync=types.NotebookDocumentSyncOptions([cells])
        )
        self.buffers: dict[str, Buffer] = {}
        self.python_uris: set[str] = set()
        self.shows_hints = True
        self._worker = ThreadPoolExecutor(1)
        self._documents: dict[str, Document] = {}
        self._folders: tuple[str, ...] = ()
        self._edits = self._listings = 0  # how many times the text changed, and the files on disk may have
        self._publishing: asyncio.Task[None] | None = None
        self._published: dict[str, tuple[int | None, list[types.Diagnostic]]] = {}
        self._complaints: dict[str, str] = {}  # by path
        # These are the worker's.
        self._session: Session | None = None
        self._working_on = self._loaded = self._listed = -1

    def opened(self, item: types.TextDocumentItem) -> None:
        self.buffers[item.uri] = Buffer(item.uri, item.text, self._units, item.version)
        if item.language_id == "python":
            self.python_uris.add(item.uri)

    def edited(
        self, document: types.VersionedTextDocumentIdentifier, change: types.TextDocumentContentChangeEvent
    ) -> None:
        if document.uri in self.buffers:
            self.buffers[document.uri] = self.buffers[document.uri].changed(change, document.version)

    def closed(self, uri: str) -> None:
        self.buffers.pop(uri, None)
        self.python_uris.discard(uri)
        if self._published.pop(uri, None):
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

    def configure(self, settings: Any) -> None:
        if isinstance(settings, dict) and isinstance(settings.get("inlayHints"), bool):
            self.shows_hints = settings["inlayHints"]

    def refresh(self, first: str = "", *, relist: bool = True) -> None:
        """Checks every open file, beginning with the one at a URI. The engine skips what has not changed."""
        self.stop()
        self._listings += relist
        self._documents = self._open_documents()
        roots = [folder.uri for folder in self.workspace.folders.values()] or [self.workspace.root_uri or ""]
        self._folders = tuple(filter(None, map(_path, roots)))
        self._complaints = {path: one for path, one in self._complaints.items() if path in self._documents}
        paths = sorted(self._documents, key=lambda path: path != _path(first))
        self._publishing = asyncio.ensure_future(self._publish(paths))

    def stop(self) -> None:
        self._edits += 1
        if self._publishing:
            self._publishing.cancel()

    async def answer(self, uri: str, work: Callable[[Session, str], T]) -> T | None:
        """Answers a request about a buffer."""
        holders = (
            one for one in self._documents.values() if any(uri == each.uri for each in one.buffers.values())
        )
        if not (document := next(holders, None)):
            return None
        try:
            return await self._run(lambda session: work(session, document.path))
        except UsageError:
            return None  # it was told of with the diagnostics
        except _Stale:
            raise JsonRpcException(
                "the text has changed", types.LSPErrorCodes.ContentModified.value
            ) from None

    def report_server_error(self, error: Exception, source: Any) -> None:
        if getattr(error, "code", None) != types.LSPErrorCodes.ContentModified.value:
            super().report_server_error(error, source)

    @property
    def _units(self) -> str:
        encoding = self.workspace.position_encoding or "utf-16"
        return str(getattr(encoding, "value", encoding))

    def _open_documents(self) -> dict[str, Document]:
        documents, loose = {}, dict(self.buffers)
        for notebook in self.workspace.notebook_documents.values():
            cells = {number: loose.pop(cell.document, None) for number, cell in enumerate(notebook.cells, 1)}
            if path := _path(notebook.uri):
                code = {number: one for number, one in cells.items() if one and one.uri in self.python_uris}
                documents[path] = Document(path, code)
        for uri, buffer in loose.items():
            if path := _path(uri):
                documents.setdefault(path, Document(path, {0: buffer}, uri in self.python_uris))
        return documents

    async def _publish(self, paths: list[str]) -> None:
        for path in paths:
            found = []
            try:
                found = await self._run(lambda session, path=path: [*diagnostics.diagnostics(session, path)])  # type: ignore[misc]
                self._complaints.pop(path, None)
            except _Stale:
                return
            except Exception as error:
                self._complain(path, str(error) if isinstance(error, UsageError) else f"it failed: {error!r}")
            for buffer in self._documents[path].buffers.values():
                own = [diagnostic for uri, diagnostic, _ in found if uri == buffer.uri]
                if self._published.get(buffer.uri) != (buffer.version, own):
                    self._published[buffer.uri] = buffer.version, own
                    self.text_document_publish_diagnostics(
                        types.PublishDiagnosticsParams(buffer.uri, own, buffer.version)
                    )

    def _complain(self, path: str, cause: str) -> None:
        if cause not in self._complaints.values():
            self.window_show_message(types.ShowMessageParams(types.MessageType.Error, f"gpulint: {cause}"))
        self._complaints[path] = cause

    async def _run(self, work: Callable[[Session], T]) -> T:
        edits, listings, documents, folders = self._edits, self._listings, self._documents, self._folders

        def on_worker() -> T:
            self._working_on = edits
            self._poll()
            self._session = self._session or Session(self._units, self._poll)
            if self._loaded != edits:
                self._session.update(documents, folders, relist=self._listed != listings)
                self._loaded, self._listed = edits, listings
            return work(self._session)

        result = await asyncio.get_running_loop().run_in_executor(self._worker, on_worker)
        if edits != self._edits:
            raise _Stale
        return result

    def _poll(self) -> None:
        if self._working_on != self._edits:
            raise _Stale


def _path(uri: str) -> str:
    """Empty for what is not a file."""
    return os.path.abspath(path) if uri.startswith("file:") and (path := to_fs_path(uri)) else ""


def _follow_documents(server: Server) -> None:
    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: types.DidOpenTextDocumentParams) -> None:
        server.opened(params.text_document)
        server.refresh(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def edited(params: types.DidChangeTextDocumentParams) -> None:
        server.refresh(params.text_document.uri, relist=False)

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        server.closed(params.text_document.uri)
        server.refresh()

    @server.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
    def notebook_opened(params: types.DidOpenNotebookDocumentParams) -> None:
        for cell in params.cell_text_documents:
            server.opened(cell)
        server.refresh(params.notebook_document.uri)

    @server.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
    def notebook_edited(params: types.DidChangeNotebookDocumentParams) -> None:
        cells = params.change.cells or types.NotebookDocumentCellChanges()
        if cells.structure:
            for gone in cells.structure.did_close or ():
                server.closed(gone.uri)
            for cell in cells.structure.did_open or ():
                server.opened(cell)
        server.refresh(params.notebook_document.uri, relist=False)

    @server.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
    def notebook_closed(params: types.DidCloseNotebookDocumentParams) -> None:
        for cell in params.cell_text_documents:
            server.closed(cell.uri)
        server.refresh()


def _follow_workspace(server: Server) -> None:
    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        server.configure(params.initialization_options)
        # pygls's own way misplaces every edit below a form feed.
        server.workspace.update_text_document = server.edited  # type: ignore[method-assign, assignment]

    @server.feature(types.INITIALIZED)
    def initialized(params: types.InitializedParams) -> None:
        workspace = server.client_capabilities.workspace
        watching = workspace and workspace.did_change_watched_files
        if watching and watching.dynamic_registration:
            options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(_WATCHED)])
            watch = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            server.client_register_capability(types.RegistrationParams([watch]))

    @server.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
    def configured(params: types.DidChangeConfigurationParams) -> None:
        showed, workspace = server.shows_hints, server.client_capabilities.workspace
        server.configure(params.settings.get("gpulint") if isinstance(params.settings, dict) else None)
        hints = workspace and workspace.inlay_hint
        if showed != server.shows_hints and hints and hints.refresh_support:
            server.workspace_inlay_hint_refresh(None)

    for method in (
        types.TEXT_DOCUMENT_DID_SAVE,
        types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
        types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS,
    ):
        server.feature(method)(lambda params: server.refresh())
    server.feature(types.SHUTDOWN)(lambda params: server.stop())


def _answer_requests(server: Server) -> None:
    kinds = types.CodeActionOptions(code_action_kinds=[types.CodeActionKind.QuickFix, diagnostics.FIX_ALL])

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, kinds)
    async def code_actions(params: types.CodeActionParams) -> list[types.CodeAction] | None:
        uri = params.text_document.uri
        return await server.answer(uri, lambda session, path: diagnostics.code_actions(session, path, params))

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        uri = params.text_document.uri
        return await server.answer(
            uri, lambda session, path: inspection.hover(session, path, uri, params.position)
        )

    @server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
    async def inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint] | None:
        uri = params.text_document.uri
        if not server.shows_hints:
            return []
        return await server.answer(
            uri, lambda session, path: inspection.inlay_hints(session, path, uri, params.range)
        )


def serve() -> None:
    server = Server()
    for register in _follow_documents, _follow_workspace, _answer_requests:
        register(server)
    try:
        server.start_io()
    finally:
        server.stop()
