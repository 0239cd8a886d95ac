from tailrace.api.client import Client as Client  # TRANSITIONAL: service.client -> api.client
