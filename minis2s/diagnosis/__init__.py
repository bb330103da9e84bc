"""The gradient checker applied to our own model, and bugs to plant in that model."""
