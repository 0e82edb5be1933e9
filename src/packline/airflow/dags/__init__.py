"""Build DAGs, each with a trigger form, from one recipe (`dag`) or from a folder of recipes (`folder`)."""
