"""Many fits in one call. A *member* is a run of rows: of a batch, a group or a window."""
