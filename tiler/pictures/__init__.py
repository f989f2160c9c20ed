"""Pictures of inputs, results, errors and plans."""
