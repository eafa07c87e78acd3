"""Tables and posteriors on disk."""
