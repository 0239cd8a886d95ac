"""The HTTP API, the metrics, and serving the web page.

app          assembles the routes, and turns errors into responses
connections  limits the size of a request's head, idle time and the number of connections
auth         checks every request's token, and each route's role and prefix
bodies       reads a request's body within its limits, and encodes responses
buckets      documents, status, suspend, resume and reset
records      ingest, stored data, logs and purge
trials       trial runs and the playground
admin        libraries, grants, collections and the change log
metrics      Prometheus metrics
"""
