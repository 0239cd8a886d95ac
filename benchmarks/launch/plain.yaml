catch-args:
  num-days: {help: Days of history, default: 7}
cluster:
  bucket: reports
  run-id: weekly/1
  num-instances: 3
  runtime-jar: s3://reports/jars/job.jar
steps:
  - name: count
    main-class: demo.Count
    args.days: ${num-days}
    args.verbose: false
    args.passthrough: true
    args.data-uri: true
    local: {args.days: 1}
  - name: report
    main-class: demo.Report
    args.title: REPORTS
    args.positional: ["${data-uri}", by host]
