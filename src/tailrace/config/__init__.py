"""Settings files: reading them with their line numbers, and checking them against what is declared."""
