"""Tables written for a collaborator, with their dictionary and checksums."""
