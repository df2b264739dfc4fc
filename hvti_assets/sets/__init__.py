"""Analysis sets and their rule language."""
