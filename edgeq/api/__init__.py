"""The public functions: whatever a command can do, a program can."""
