"""Local SSDs: scan, probe, plan, apply."""
