"""What lies on disk: its names, its formats, and what made it. Nothing here imports torch."""
