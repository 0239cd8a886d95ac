# Collects one day of ../collect-web, here or on EMR:
#
#   tailrace launch local job.yaml --date 2026-03-14
#   tailrace launch run --wait job.yaml --date 2026-03-14 --bucket my-bucket --wheel dist/tailrace-*.whl
#
# Either way the logs are read from ${data-uri}/input and the tables are written to ${data-uri}/tables. For EMR, that
# is on S3.
catch-args:
  date: The day to collect, or A..B
  bucket: For EMR, the bucket that takes the run's files
  wheel: For EMR, the build of Tailrace to install, from `pip wheel --no-deps -w dist .`

add-validators:
  required: [date]

cluster:
  app: collect-web
  upload: [../collect-web/, ":to", input]
  scripts-src-path: bootstrap
  bootstrap-action.1: [Install Tailrace, install-tailrace.sh, ["${data-uri}/wheel", "${data-uri}/input/web.yaml"]]
  collection: /opt/tailrace/web.yaml
  local:
    collection: ${data-uri}/input/web.yaml

steps:
  - name: collect
    command: [tailrace, collect, "${collection}"]
    args.date: ${date}
    args.root: ${data-uri}/input
    args.fout: ${data-uri}/tables
    args.format: csv
    args.passthrough: true
    upload: ["${wheel}", ":to", wheel/]
    local: {upload: null}
