"""Object storage and the Hugging Face hub.

`place.py` has the logic that they share. Each service's module only makes requests and explains errors.
"""
