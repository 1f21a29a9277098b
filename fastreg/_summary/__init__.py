"""`Model.summary`: metrics, standard errors and diagnostics."""
