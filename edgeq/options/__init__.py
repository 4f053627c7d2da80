"""Each option, declared once. Its flag, its check, and its place in the store and in an order follow."""
