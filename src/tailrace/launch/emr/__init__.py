"""The EMR backend. `request` and `limits` are pure, so a dry run uses them without boto3."""
