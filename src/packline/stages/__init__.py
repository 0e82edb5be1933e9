"""The stages. Each plans tasks on the driver, has an engine run them, and returns its manifest.

A plan depends on the data and the recipe, never on cores, time or paths. Each stage module has a `LOGIC`
number, which is part of its keys: raise it whenever the same input would give another result.
"""
