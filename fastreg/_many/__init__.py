"""Many fits in one call: the model says what to fit, and the function says on which rows."""
