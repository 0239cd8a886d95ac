"""The API, metrics, and serving the web page.

app           the routes together, and errors as responses
gate          no request passes without a token
visits        who is asking about what, checked against the route's role
bodies        reading a body within its limit, and writing one
buckets       documents, status, suspend and resume
records       ingest, stored data and logs
experiments   trials and the playground
sharing       libraries, grants, collections and the log of changes
metrics       Prometheus
"""
