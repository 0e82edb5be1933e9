"""The one model of the data. A record becomes an `Example`, then `Samples`, and then rows."""
