"""What analysts do with stored incidents."""
