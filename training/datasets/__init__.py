"""Published data sets, users' flow files and labelled captures, as one kind of table."""
