#!/usr/bin/env bash
# Prints every order since the last run. The API answers ?after=ID with {"orders": [...]}, oldest first.
set -euo pipefail

after=${TAILRACE_CURSOR:-0}
while :; do
  page=$(curl --silent --show-error --fail --max-time 30 "$ORDERS_URL?after=$after")
  last=$(jq --raw-output '.orders[-1].order_id // empty' <<< "$page")
  [ -n "$last" ] || break

  # Print first, then move the cursor: Tailrace commits it only with what came before it.
  jq --compact-output '.orders[]' <<< "$page"
  echo "$last" > "$TAILRACE_CURSOR_FILE"
  after=$last
done
