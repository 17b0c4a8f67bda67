"""Tree search for good chains of glimpses. It knows no model."""
