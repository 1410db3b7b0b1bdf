"""The examples in docstrings, as scripts whose tensors and modules are on the GPU."""

from __future__ import annotations

import ast
import doctest
import re

import torch

# An example that would fetch or write something is not ours to run.
_UNSUITABLE = re.compile(
    r"https?:|pretrained|download|load_dataset|from_hparams|\bopen\(|save|plot|subprocess"
)


class _MoveToGpu(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = ast.unparse(node.func).rpartition(".")[2]
        makes = isinstance(node.func, ast.Name) or ast.unparse(node.func) == f"torch.{name}"
        if name[:1].isupper() or (makes and hasattr(torch, name) and "seed" not in name):
            return ast.Call(ast.Name("on_gpu"), [node], [])
        return node


def script_of(docstring: str, module: str) -> str | None:
    try:
        source = "".join(
            each.source for each in doctest.DocTestParser().get_examples(docstring) if not each.exc_msg
        )
        if not source or _UNSUITABLE.search(source):
            return None
        moved = ast.unparse(_MoveToGpu().visit(ast.parse(source)))
    except (ValueError, SyntaxError):
        return None
    return f"globals().update({{**vars(import_module({module!r})), **globals()}})\n{moved}\n"
