(catch-args [:num-days "Days of history" 7])

(defn announce
  ([eopts] (log/info "Starting" (:run-id eopts)))
  ([eopts _] (log/info "Started" (context-get :jobflow-id))))

(add-hooks (run?) announce)

(add-validators
  (val-opts :required :numeric :num-days)
  (lfn [num-days] (when (> (util/as-int num-days) 90) "at most 90 days are kept")))

(defcluster weekly-cluster
  :bucket "reports"
  :run-id "weekly/1"
  :num-instances (lfn [num-days] (inc (quot (util/as-int num-days) 3)))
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
  :args.title (fn [eopts] (s/upper-case (:bucket eopts)))
  :args.positional ["${data-uri}" "by host"])

(fire! weekly-cluster (fn [eopts] (if (:verbose? eopts) [count-step] [count-step report-step])))
