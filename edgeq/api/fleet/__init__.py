"""The operator's side of a fleet: enrolling, viewing, deploying and steering."""
