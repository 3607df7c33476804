"""From scored frames to incidents."""
