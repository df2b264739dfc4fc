"""A copy of a study in a bucket or a folder: pushed to, restored from, and read."""
