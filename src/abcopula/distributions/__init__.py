"""Margins estimated from draws, and the meta-Gaussian distribution that joins them."""
