"""Lemur's `.clj` job definitions.

`reader` reads the file and `loader` evaluates it a form at a time. Literals and calls to Lemur's own functions, the
`vocabulary`, need no more than that. The first form that is anything else starts Basilisp, behind `compiler`.
"""
