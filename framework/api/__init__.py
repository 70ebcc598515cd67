"""What turns a name or a folder into a working object, and back."""
