(catch-args [:num-days "Days of history" 7])

(defcluster weekly-cluster
  :bucket "reports"
  :run-id "weekly/1"
  :num-instances 3
  :runtime-jar "s3://reports/jars/job.jar")

(defstep count-step
  :main-class "demo.Count"
  :args.days "${num-days}"
  :args.verbose false
  :args.passthrough true
  :args.data-uri true
  :local {:days 1})

(defstep report-step
  :main-class "demo.Report"
  :args.title "REPORTS"
  :args.positional ["${data-uri}" "by host"])

(fire! weekly-cluster count-step report-step)
