"""Error estimates, evaluation metrics and feature ranking."""
