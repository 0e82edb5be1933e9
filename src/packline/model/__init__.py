"""The data model. A record becomes an `Example`, then `Samples`, and then rows."""
