"""Installing the service, and checking that the device is ready."""
