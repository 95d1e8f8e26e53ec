"""Fitted models and inference on them, independent of how they were fitted."""
