"""Worker processes: `handle` is the supervisor's side of one, and `main` is what runs inside it."""
