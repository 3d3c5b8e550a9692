"""Everything that arrives over HTTP. `client` makes the requests, and `cache` stores the bodies."""
