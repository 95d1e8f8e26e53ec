"""Variables, dtypes and axes: the mapping from a value to a table cell."""
