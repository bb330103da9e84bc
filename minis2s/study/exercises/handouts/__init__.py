"""The files that a student is given. Marking takes their forward passes as the truth."""
