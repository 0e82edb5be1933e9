"""Look at some of a recipe's records without running the recipe, as `init`, `inspect` and a DAG do."""
