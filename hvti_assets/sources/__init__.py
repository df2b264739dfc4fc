"""Source files as Arrow batches plus column records. Knows nothing of studies."""
