"""Several nodes as one service, through ZooKeeper. Only `address` can be imported without the `cluster` extra.

address      where the cluster is
key          the secret that its nodes share, and sealing with it
zookeeper    the connection: blocking calls that time out, on sealed values
shelf        documents by key, mirrored in memory
libraries    jars in pieces, and their copies on this node
roster       the nodes, each with what it wants and holds: heartbeats and eviction
plan         which node takes what nobody holds
lease        how long this node may run scripts without a word from ZooKeeper
warden       the process that kills them when the node cannot
progress     cursors on their way between a store and the cluster
orders       what one node asks of the others
shared       all that is kept in ZooKeeper
holdings     which jobs this node wants, holds and runs
placement    this node's rounds, which tie the above together
follower     applying what other nodes have changed

Why a script never runs twice at once: a node holds a bucket only once its record in the roster says so, and a record
is evicted only after it has stood unchanged for the failover time. The node's lease, which each change of that record
renews, ends well before. None of this rests on ZooKeeper's sessions, whose timeout a server may shorten unasked.
"""
