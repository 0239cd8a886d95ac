"""From a job definition to a plan.

resolver                 drives the rest
layers                   which layer gives each key its value
options                  evaluates `${...}` and functions on demand
steps, cluster, uploads  the parts of the plan
lint                     misspelled keys and profiles, and unused arguments
"""
