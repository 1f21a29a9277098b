"""`compare`, the study of the standard scenarios, and their HTML reports."""
