"""Dependency resolution: requirements to a solution or an explanation, with no I/O of its own.

solve              the entry point: runs the two searches and improves the result
provider           the interface through which versions and dependencies are looked up
candidates         which versions are tried, in which order
resolvelib_search  the fast search, which finds nearly every solution
complete_search    the exhaustive search, which decides when resolvelib finds none
explain            the error message for a conflict
"""
