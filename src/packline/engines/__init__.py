"""Where tasks run. Both engines run the same functions, and start nothing until there is work."""
