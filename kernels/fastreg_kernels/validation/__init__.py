"""The errors of many candidate models on rows that they have not seen."""
