"""What a run keeps on disk, and how it knows what is already there."""
