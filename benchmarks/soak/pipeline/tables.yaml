format: json
streams:
  Orders:
    bucket: /orders
    columns: {id: id, user: user, cents: {type: int}}
