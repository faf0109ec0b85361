"""Controller training, collection and fitting."""
