"""Check any function against finite differences. Read differences, probes and check first."""
