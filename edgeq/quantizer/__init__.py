"""One pipeline from a source model to a verified variant, with a back end for each format."""
