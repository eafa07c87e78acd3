"""Models to learn from and test on, each with its exact answer where one exists."""
