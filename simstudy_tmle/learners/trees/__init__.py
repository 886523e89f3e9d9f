"""What the learners made of trees share, and the compiled loops of the forest."""
