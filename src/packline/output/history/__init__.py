"""An output's versions: their folders and names, `latest`, and who is using each."""
