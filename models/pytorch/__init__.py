"""PyTorch modules. Only a caller who has imported torch reaches this package."""
