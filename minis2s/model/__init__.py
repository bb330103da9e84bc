"""The encoder-decoder: it owns the parameters, and hands them to the layers."""
