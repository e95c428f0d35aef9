"""The domain, as a plain library: it imports neither Ray nor Hydra."""
