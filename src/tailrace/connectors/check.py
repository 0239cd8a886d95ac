from tailrace.connectors.table import check_connectors as check_connectors  # TRANSITIONAL: check -> table
