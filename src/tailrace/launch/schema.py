from tailrace.launch.job.keys import job_schema as job_schema  # TRANSITIONAL: launch.schema -> launch.job.keys
