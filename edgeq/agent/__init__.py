"""The daemon: its loop, job queue and control socket."""
