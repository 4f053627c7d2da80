"""Other programs' protocols. The server's own process loads no runtime: models run in workers."""
