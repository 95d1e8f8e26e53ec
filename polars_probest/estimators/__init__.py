"""Estimators turn count tables into the results of public calls: one module per call."""
