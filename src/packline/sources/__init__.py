"""Users' files to chats: which files there are, their lines, and what a line holds."""
