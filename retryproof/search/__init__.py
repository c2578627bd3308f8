"""The drivers, which choose a world's actions, and what is built on them."""
