catalogues:
  owners: {path: owners.csv, key: network, columns: {owner: owner}}

streams:
  Requests:
    bucket: /demo/access
    columns:
      time: {from: time, type: time}
      ip: ip
      network: {from: ip, extract: '^(.*)\.'}
      path: path
      status: {from: status, type: int}
      bytes: {from: bytes, type: int}
    join: {catalogue: owners, key: network}
