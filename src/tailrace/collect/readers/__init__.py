"""A table's files and stored records as batches of `Records`, cut into pieces that workers can share."""
