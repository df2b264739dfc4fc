"""Who the patients of a table are, and which of them have opted out."""
