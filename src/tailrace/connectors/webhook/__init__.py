"""The `webhook` output: `connector` declares it, and `sender` posts the requests."""
