"""Attention, the transformer block and the matrix products under them."""
