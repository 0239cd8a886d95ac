inputs:
  - bucket: /orders
