"""The types that the parts exchange, their geometry, and the protocols. Import from the modules."""
