"""Torch networks, one family a file, and their export to ONNX."""
