"""How data is usually written: the names of keys, tags and files, and OpenAI's form."""
