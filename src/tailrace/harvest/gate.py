# TRANSITIONAL: gate.StartGate -> supervisor.StartLimiter
from tailrace.harvest.supervisor import StartLimiter

StartGate = StartLimiter
