"""A package, so that the cluster ends with these tests."""
