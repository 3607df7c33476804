"""Flows and findings through Redis Streams."""
