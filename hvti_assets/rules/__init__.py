"""Conditions for sets, checks and `where`: a small part of R, evaluated on Arrow batches."""
