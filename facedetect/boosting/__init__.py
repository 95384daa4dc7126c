"""AdaBoost and its stump search, on feature matrices; independent of images."""
