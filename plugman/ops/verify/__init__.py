"""`plugman verify`: the lockfile against the manifest, policy, installed files and upstream."""
