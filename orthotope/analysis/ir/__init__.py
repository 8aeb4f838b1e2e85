"""The forms that a kernel takes between its graph and its code."""
