"""Flows to scores: features, frames, local graphs, the network and its checkpoints."""
