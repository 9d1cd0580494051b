"""MSCG: retrieval-augmented training for unseen combinations of known concepts."""
