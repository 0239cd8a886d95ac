"""SQL over stored buckets, and the types of their fields."""
