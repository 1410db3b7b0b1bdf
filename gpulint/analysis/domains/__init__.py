"""The families of facts. Each is a set of trackers that ride along with the interpreter."""
