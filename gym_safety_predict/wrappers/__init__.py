"""Gymnasium wrappers that predict, label and record safety."""
