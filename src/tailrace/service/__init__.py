"""Many buckets under one supervisor, shared by a team. V8 runs in workers, and collections in child processes.

access        roles, prefixes and grants
registry/     what is set through the API and the commands: documents, tokens, grants, libraries, the log of changes
buckets/      from a document to a running bucket, and what can be learnt of one
collections/  collection files, run on their schedule
placement     what runs on this node
cluster/      several nodes as one service
folder        noticing what changes in the served folder
faults        the service's own log, and errors that must not end it
waiting       sleeping that an event can cut short
node          all of the above, as one process runs it
http/         the API, metrics, and serving the web page
static/       the web page
server        listening, and shutting down
client        the other end of the API; it needs none of the `serve` extra

Two things differ among several nodes, and `Node` is handed both: the `Registry`, which says where things are
kept, and the `Placement`, which says what runs here.
"""
