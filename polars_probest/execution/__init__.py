"""Read rows and aggregate them: requests, the planner, drivers and aggregators."""
