"""What a run says at its end: its result, its report's contents, and why it built anything."""
