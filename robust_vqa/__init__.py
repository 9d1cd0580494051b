"""What both methods share: data, backbones, metrics, training and checkpoints. Importing it does not load torch."""
