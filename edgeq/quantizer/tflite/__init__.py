"""The back end for TFLite models."""
