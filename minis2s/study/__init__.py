"""Ways to watch the backward pass, and to practise writing it."""
