# tailrace serve examples/service/buckets
full_name: /web/access
description: Generated requests, with an alert for each path that keeps failing
harvest:
  script: |
    paths=(/ /search /cart /checkout)
    while true; do
      for _ in $(seq $((20 + RANDOM % 40))); do
        path=${paths[RANDOM % 4]}
        status=200
        [[ $path == /checkout && $((RANDOM % 3)) == 0 ]] && status=502
        echo "{\"path\": \"$path\", \"status\": $status, \"ms\": $((RANDOM % 300))}"
      done
      sleep 1
    done
stream:
  window: 1m
  alerts: {cooldown: 10m, early: true}
  tick: 1s
  script: |
    function map(json) {
      const request = JSON.parse(json);
      if (request.status >= 500) return {mapKey: request.path};
    }
    function checkEmit(key, failures) {
      if (failures >= 5) return {failures};
    }
retention: 1d
