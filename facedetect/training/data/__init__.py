"""Loading and inspecting the training set."""
