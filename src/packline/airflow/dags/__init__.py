"""Recipes as DAGs: one recipe (`dag`) or a folder of them (`folder`), each with its trigger form."""
