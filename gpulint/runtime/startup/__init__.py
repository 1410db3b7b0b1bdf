"""The folder that goes on PYTHONPATH, so that every child interpreter loads the runtime."""
