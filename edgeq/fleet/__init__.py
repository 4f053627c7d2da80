"""The wire protocol and both of its ends: the device's and the operator's."""
