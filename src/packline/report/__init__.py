"""report.html: one run, for a person to judge."""
