"""One page that says what is in a study, and shows no single patient."""
