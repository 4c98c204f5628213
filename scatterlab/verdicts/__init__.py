"""The judge, comparison reports, shrinking and hunting."""
