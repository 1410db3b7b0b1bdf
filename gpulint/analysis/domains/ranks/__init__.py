"""What differs between the ranks of a job, and the collectives that only some of them reach."""
