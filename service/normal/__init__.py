"""What is normal at one site, and which findings that excuses."""
