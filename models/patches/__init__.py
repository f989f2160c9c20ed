"""Classifiers that give one vector for each patch."""
