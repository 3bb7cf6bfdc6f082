"""Methods that use a response or class labels."""
