"""What `minis2s bench` measures: the same work on every backend that is present."""
