"""The data that passes between the parts, and the errors."""
