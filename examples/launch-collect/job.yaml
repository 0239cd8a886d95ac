# Collects one day of ../collect-web, here or on EMR:
#
#   tailrace launch local job.yaml --date 2026-03-14
#   tailrace launch run --wait job.yaml --date 2026-03-14 --bucket my-bucket --wheel dist/tailrace-*.whl
#
# Either way the tables end up in ${data-uri}/tables.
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
  bootstrap-action.1: [Install Tailrace, install-tailrace.sh, ["${data-uri}/wheel"]]
  work: /mnt/collect
  local:
    work: ${data-uri}

steps:
  - name: fetch
    upload: ["${wheel}", ":to", wheel/]
    command: [aws, s3, sync, "${data-uri}/input", "${work}/input"]
    local: {skip-step: true}

  - name: collect
    command: [tailrace, collect, "${work}/input/web.yaml"]
    args.date: ${date}
    args.fout: ${work}/tables
    args.format: csv
    args.passthrough: true

  - name: publish
    command: [aws, s3, sync, "${work}/tables", "${data-uri}/tables"]
    local: {skip-step: true}
