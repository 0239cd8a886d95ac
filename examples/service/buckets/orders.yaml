# Takes what is posted to /api/records/shop/orders.
full_name: /shop/orders
description: Orders, posted by the shop
dedupe: {key: order_id, for: 1d}
