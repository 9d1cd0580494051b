"""The `robust-vqa` command."""
