"""Aggregators reduce batches of rows to a result. They know nothing of threads or progress."""
