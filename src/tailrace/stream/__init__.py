"""The stream kernel: a batch and state in; records, rejects and changed state out. It does no I/O.

    settings     the `stream:` section of a bucket file
    script       a script with all that it needs, ready to be sent to a worker
    outcome      what comes of a call to the kernel
    analysis     what is known of a script before it sees a record
    syntax       questions about a script's syntax tree
    sharing      whether several workers may run a script
    fields       which fields of a record a script can touch
    narrowing    the fast path that keeps all other fields out of V8
    shortcut     when V8 may read a chunk that nobody has checked
    sandbox      a V8 context with nothing in it but the runtime
    kernel       the calls into the runtime
    runtime/     the JavaScript around the user's script; start at kernel.js

Only `sandbox` and `kernel` load V8.
"""
