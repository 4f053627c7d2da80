"""Model and sample files, in and out."""
