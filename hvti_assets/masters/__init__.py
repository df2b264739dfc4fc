"""Snapshots of master builds, with their keys and lineage."""
