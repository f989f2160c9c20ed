"""From ONNX to our graph. Importing this package imports onnx."""
