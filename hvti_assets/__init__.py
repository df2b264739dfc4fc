"""Immutable, checksummed versions of SAS study data."""
