# tailrace collect examples/collect-web/web.yaml --date 2026-03-14 --fout tables
catalogues:
  owners:
    path: owners.csv
    key: network
    columns: {owner: owner}

streams:
  # One row for each request, with the owner of its network.
  Requests: &requests
    path: logs/{yyyy}/{mm}/{dd}/*.ndjson      # or: bucket: /web/access
    columns:
      time: {type: time}
      ip: client.ip
      network: {from: client.ip, extract: '^(.*)\.'}
      path: {from: url, split: {at: "?", take: 0}}
      search: {from: url, param: q}
      status: {type: int}
      bytes: {type: int, null_values: ["-"], unit: bytes}
    join: {catalogue: owners, key: network}
    distinct: true

  # One row for each owner whose requests failed.
  Errors:
    <<: *requests
    where: {status: {min: 400}}
    group_by: [owner]
    totals:
      requests: count
      bytes: {sum: bytes}
      clients: {count_distinct: ip}
