poll_frequency: 200ms
harvest: {name: api, script: bash fetch.sh, working_dir: .}
inputs:
  - file: logs/orders.log
time_field: ts
archive: archive          # which seals, and so merges, the open segments at each start
# Only the script's records have the key, so nothing hides a repeat from the other sources. It outlasts any clock step.
dedupe: {key: api_id, for: 36500d}
stream:
  script_file: count.js
  window: {size: 6h, lateness: 30d}
  tick: 200ms
outputs:
  - webhook: ${ENV.RECEIVER}
    batch: 100
