"""TFLite files, to and from a small typed graph."""
