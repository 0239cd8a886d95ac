"""`tailrace stream` on Spark. Tasks run the local engine's reader and kernel, and Spark shuffles blocks between them.

    input splits ─▶ map stage ─▶ fold stage ─────▶ merge stage ─▶ staged output ─▶ outputs
                    any task     a task for each   restores the   files written    published by
                                 key group         input's order  by executors     the driver

A script without `map` has no key groups, and needs only the map stage.

On the driver:

    run          one run, from its checks to its counts; start here
    job          the input, outputs and state that a job names, checked before Spark starts
    key_groups   whether a script's keys may be partitioned into several key groups
    plan         the DataFrames that connect the stages, for a batch and for a stream
    streaming    following a folder or a topic on Structured Streaming
    folder       which files of a followed folder are new
    kafka        Spark's Kafka source
    state        what `--state` holds beside Spark's checkpoint
    outputs      writing each batch's output and rejects exactly once

On the executors:

    splits       the byte range of a file that one task reads
    stages       the map, fold and merge stages, as plain functions of blocks
    blocks       the shuffle blocks that pass between stages
    task_kernel  a sandboxed kernel for one task
    staging      staged output files, and the folder of parts in which the driver publishes them
"""
