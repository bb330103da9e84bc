"""An assignment in backpropagation: its files, its marking, and a model that the answers train."""
