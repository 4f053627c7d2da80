"""The device's end: it reports, checks what it is told, and acts through `Actions`."""
