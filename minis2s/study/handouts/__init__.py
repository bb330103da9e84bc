"""The files that `minis2s exercises` copies for a student. Nothing imports them."""
