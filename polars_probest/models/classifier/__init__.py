"""The public classifier, its result types and its saved format."""
