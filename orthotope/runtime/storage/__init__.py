"""The memory of the statics, and the views of it that users get."""
