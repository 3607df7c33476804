"""Labelled captures to checkpoints."""
