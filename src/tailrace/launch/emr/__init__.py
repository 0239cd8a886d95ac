"""The EMR backend.

request, limits  a plan as API parameters, and what EMR would refuse. A dry run uses both, without boto3
client           API calls and their retries
run              submitting a plan, waiting for it, and cancelling it
cause            why a step failed
"""
