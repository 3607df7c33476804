"""Scores to incidents, and the commands and HTTP API that people use."""
