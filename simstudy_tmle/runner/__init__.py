"""Plan blocks, compute them, dispatch them and store them."""
