"""Checkpoints: saving them with their inference code, loading them, and answering from them."""
