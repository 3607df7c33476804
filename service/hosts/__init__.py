"""What needs the whole site: each host's profile and risk, and the posture."""
