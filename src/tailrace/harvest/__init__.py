"""Running shell scripts under supervision, and turning what they print or drop into records."""
