"""The operator's end: it reads the fleet, signs orders and runs rollouts."""
