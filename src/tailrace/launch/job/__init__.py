"""A job definition, whatever its language.

definition  the model, and the job's command line
values      settings that know their file and line, and how a value becomes text
keys        the built-in options and keys, their defaults and their JSON Schema
bases       finding the files that a job inherits from
validators  checks of the options
user_code   calling the job's own functions
"""
