"""Self-contained HTML pages that hold patient values: their templates, charts and files."""
