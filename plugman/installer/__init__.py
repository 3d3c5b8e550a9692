"""From a lockfile to the set that the hosts load: fetch, check, build and activate."""
