"""From users' files to examples, in two steps.

`formats` turns any file into lines of JSON. `rules` and `schemas` turn each line's record into examples.
"""
