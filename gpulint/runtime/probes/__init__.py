"""One module for each family of faults. Both backends feed the same probes."""
