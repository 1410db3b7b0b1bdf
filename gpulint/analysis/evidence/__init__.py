"""The one judge. Trackers note where they saw something; it grades the evidence and the cost of each."""
