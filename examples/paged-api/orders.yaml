# ORDERS_URL=http://127.0.0.1:9000/orders tailrace run examples/paged-api/orders.yaml
full_name: /shop/orders
poll_frequency: 5 minutes
time_field: placed_at
harvest:
  local_script_url: fetch-orders.sh
  max_runtime_s: 120
# A run that dies between printing a page and saving its cursor prints that page again.
dedupe: {key: order_id, for: 7d}
