"""Records how values flow through a program that need not train: in torch, NumPy, JAX and ONNX Runtime."""
