"""A bucket's `redact` rules, which replace secrets before anything is written.

redactor    the rules as settings, and applying all of them to a batch or a message
patterns    one `pattern` rule
fields      one `field` rule
unescaped   JSON lines in a form in which a pattern sees each value's own text
files       redacting a file that could not be read as records
"""
