"""Searches across many variables: `find_segments`, `explain_change` and `rank_associations`."""
