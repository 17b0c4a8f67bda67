"""What a model looked at, as a page or a picture."""
