"""What the user is told about a model and its variants."""
