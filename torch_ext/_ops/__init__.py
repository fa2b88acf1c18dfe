"""A typed function for each op."""
