"""Export a model as a Polars expression or a SQL query that runs without this package."""
