"""Which settings each layer gets: defaults, guards, timed rewrites and the search."""
