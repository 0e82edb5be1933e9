"""One run: what it freezes at its start, its manifests, its ledger of records, its repair and its result."""
