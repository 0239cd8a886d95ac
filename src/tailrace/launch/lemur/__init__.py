"""Lemur's `.clj` job definitions.

reader, checks        parse a file, and refuse what cannot run
loader, namespaces    evaluate the file form by form. Literals and calls to Lemur's functions need no compiler
core, emr, libraries  Lemur's functions, and in macros.lpy its macros
compiler, startup     Basilisp, which starts at the first form that is other code
convert               values between Python and Basilisp
patches, java         where Basilisp differs from Clojure on the JVM
"""
