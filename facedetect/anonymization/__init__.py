"""Finding every face to hide, redacting it, and reviewing the result."""
