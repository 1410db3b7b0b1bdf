"""Facts about the order of work: streams, events, copies, collectives and clocks."""
