"""The network behind the Open Inference Protocol."""
