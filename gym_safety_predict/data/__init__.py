"""Episodes, labels, datasets and the windows that a model sees."""
