# TRANSITIONAL: connectors.settings -> connectors.table.OutputEntry, records.settings.ReadSettings
from tailrace.connectors.table import OutputEntry
from tailrace.records.settings import ReadSettings

InputSettings = ReadSettings
OutputSettings = OutputEntry
