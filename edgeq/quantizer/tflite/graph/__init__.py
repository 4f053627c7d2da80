"""The float graph: what its operators allow, and the passes that prepare and observe it."""
