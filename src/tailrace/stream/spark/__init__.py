"""`tailrace stream` on Spark: the embedded engine's reader and kernel, with Spark to move blobs between them.

    input ─▶ mapping ─▶ folding ─▶ merging ─▶ drafts ─▶ outputs
             any task   a task for  back into  (files)  on the driver
                        each key group  one order

On the driver:

    needed      whether a run is for Spark
    job         what was asked for, and what is checked before Spark starts
    spread      whether a script's keys may be shared among groups
    run         one run, from its checks to its tally
    stages      the steps that a batch and a stream share
    batch       named files, as one Spark job
    following   a folder or a topic, on Structured Streaming
    plan        the query that does so
    folder      which files of a followed folder are new
    kafka       Spark's Kafka source
    saved       what `--state` holds beside Spark's checkpoint
    outputs     the output and the rejects, each written once
    parts       an output that is a folder

On the executors:

    parcels     what passes from one stage to the next
    stretches   the part of a file that one task reads
    keeper      a kernel in its sandbox, under the pump's limits
    mapping, folding, merging, drafts
"""
