from tailrace.api.schemas import json_schema as json_schema  # TRANSITIONAL: service.schemas -> api.schemas
