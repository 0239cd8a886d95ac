"""Settings files: reading them with their line numbers, and checking them against what is declared.

document, tree          a file's text, and its data with the line of each value
file_kinds              whether a file is a bucket, a collection, a stream's settings or a job
environment             `${ENV.NAME}` in a setting
jars                    a file that lies in a zip or jar
settings                declaring settings, and checking a document against them
validation_errors       the wording of what that check finds
values, patterns        durations, sizes, days and regular expressions
keys, schema            the declarations, for the reference page and for editors
home                    where Tailrace keeps what it stores
"""
