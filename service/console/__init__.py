"""The analyst's console, live and as a report."""
