"""The service: many buckets under one supervisor, shared by a team. Start reading at `server`, then `node`.

server        the listening socket, signals and shutdown
node          everything that one process of the service runs
http/         the HTTP API and metrics; static/ holds the web page
folder        watches the served folder, and applies changes to its files
file_changes  what an edit of a served file changes, for the change log
buckets/      the life of a bucket, from its document to its run and status
collections/  runs collection files on their schedule
registry/     what the API and the commands set: documents, tokens, grants, libraries and the change log
memory, body  the budget of memory that requests share, and a body within that budget
placement     decides which jobs run on this node
status        the status of a bucket that the API shows, and the samples for the page's charts
cluster/      several nodes as one service, through ZooKeeper
access        roles, prefixes and grants, and the errors that become HTTP statuses
tasks         the service's log, and helpers for its background tasks

A cluster differs from a single node in two objects, and `Node` is given both. The `Registry` says where documents
are stored, and the `Placement` says what runs here. V8 runs in workers, and collections run in child processes.
"""
