"""Running shell scripts under supervision, and turning what they print or drop into records.

settings, script               one entry under `harvest`, and finding its script
placement, schedule            on which nodes a script may run, and when it is due
supervisor, history            starting and restarting a script, and the record of its last runs
run, environment, sandbox      one run of a script, its variables, and its isolation
quota                          the limit on the disk space that sandboxed scripts hold
pipe, output                   reading stdout and stderr, and committing records with the script's cursor
drop_folder, hdfs_drop_folder  files that scripts move into `import/ready/`
containers                     dropped archives, Parquet and Avro, as text
claims                         reading those files, and setting aside the unreadable ones
"""
