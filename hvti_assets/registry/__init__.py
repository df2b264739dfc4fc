"""A study on disk: its declaration, manifest, versions and archive."""
