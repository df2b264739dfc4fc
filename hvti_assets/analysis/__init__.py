"""What analysts and programmers ask of a study: loading, review and provenance."""
