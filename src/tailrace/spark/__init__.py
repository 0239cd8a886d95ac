"""Starting Spark so that its executors can run Tailrace. `collect` and `stream` both use this package.

target      the master and the settings, checked before anything starts; needs no PySpark
session     `open_spark`, which ties the rest together
secrets     keeping secrets off command lines and unencrypted connections
driver      the life of the driver's JVM
archives    Tailrace and its libraries as zip files
executors   shipping those archives, and checking the first executor
storage     what executors need to reach S3 and HDFS
failures    Spark's errors as one line
"""
