"""`gpulint-lsp`: a language server on standard input and output."""

from __future__ import annotations

import sys
from argparse import ArgumentParser
from importlib.util import find_spec

from gpulint import __version__


def main() -> int:
    parser = ArgumentParser("gpulint-lsp", description="gpulint's language server. An editor starts it.")
    parser.add_argument("--version", action="version", version=f"gpulint-lsp {__version__}")
    parser.add_argument("--stdio", action="store_true", help="the only mode; some editors pass this flag")
    parser.parse_args()
    if not find_spec("pygls"):
        print("gpulint-lsp needs pygls. Install gpulint with its extra: `gpulint[lsp]`.", file=sys.stderr)
        return 2
    from gpulint.lsp.server import serve

    serve()
    return 0
