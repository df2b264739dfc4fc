"""The synthetic example studies."""
