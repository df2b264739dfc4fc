"""An export in which patients have codes and moved dates, and identifiers are left out."""
