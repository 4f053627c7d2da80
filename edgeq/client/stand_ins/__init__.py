"""What runs inside a program under `edgeq exec`. It may import only the standard library and NumPy."""
