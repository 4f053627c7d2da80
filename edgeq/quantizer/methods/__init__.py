"""The methods of calibrating and rounding. They work on a `Network`, and know no format."""
