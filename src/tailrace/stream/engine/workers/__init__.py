"""Worker processes: `process` starts one, `handle` is the supervisor's side of it, and `main` runs inside it."""
