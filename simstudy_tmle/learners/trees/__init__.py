"""What the learners made of trees share, and the compiled loops that grow them."""
