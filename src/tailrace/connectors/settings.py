# TRANSITIONAL: connectors.settings.InputSettings -> records.settings.ReadSettings
from tailrace.records.settings import ReadSettings

InputSettings = ReadSettings
