"""Abstract values, the state that holds them, and the interfaces between the interpreter and its trackers."""
