"""Connectors: what a bucket reads besides its scripts, and where it sends what it stores.

To add a connector, subclass a class of `declaration` in a new module, and add a line to `table`.

declaration  what a connector declares: its settings, identity, start-up check, grant and visible keys
table        the list of connectors, and the checks of a bucket's entries against that list
context      what a running connector gets from its bucket
secrets      `${ENV.NAME}` in a setting, and keeping its value out of messages
retries      the retry policy: backoff, reporting and giving up
reading      what an input implements, and how its records reach the journal
watching     waking an input when a folder changes
sending      what an output implements
delivery     the loop that all outputs share

The connectors are files/, webhook/, kafka/, bucket and notify. In a folder, `connector.py` has the declarations.
kafka_settings is outside kafka/ because config.yaml has a `kafka` section too.
"""
