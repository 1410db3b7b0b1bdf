import os

# A GPU002 in a failing test then comes with its traceback.
os.environ.setdefault("GPULINT_DEBUG", "1")
# Only pytest-lsp's client is used. Its plugins would add a second to every pytest that a test starts.
os.environ.setdefault("PYTEST_ADDOPTS", "-p no:pytest-lsp -p no:asyncio")
