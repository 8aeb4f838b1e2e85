"""The problems of gradients.py, each written for Orthotope and for its peers."""
