"""Several nodes as one service, through ZooKeeper. Only `address` can be imported without the `cluster` extra.

placement    this node's heartbeat loop, which ties the rest together
membership   each node's record of the jobs that it wants and holds; heartbeats and eviction
assignments  this node's jobs, and the rule that assigns free jobs to nodes
lease        how long this node may run scripts without reaching ZooKeeper
watchdog     the fencing watchdog: a process that kills the scripts when the lease ends
progress     copies a job's committed cursors between its store and ZooKeeper
follower     applies other nodes' changes, and executes their commands
state        everything that is stored in ZooKeeper
key_value    a key-value store in ZooKeeper, mirrored in memory
libraries    jars, stored in chunks and copied to each node
zookeeper    the connection: blocking calls with timeouts, on encrypted values
key          the secret that the nodes share
address      the `zk://` address

A script never runs on two nodes at once. A node holds a job only after its membership record says so, and others
evict that record only after it has been unchanged for the failover time. Each heartbeat changes the record and renews
the node's lease, which ends well before the failover time. None of this relies on ZooKeeper's sessions, because a
server may shorten their timeout.
"""
