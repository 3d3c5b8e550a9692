"""A static tree that replaces every publisher. docs/mirror-format.md specifies it.

records    what its JSON files hold, and where each file lies
site       reading those files from a folder or a server, each checked against its hash
trust      verifying a signed index
client     answering a command's questions from them
routing    which questions still go upstream
writer     adding to a mirror, index last
signing    the private keys, and signing the index
holdings   the plugins that it holds, by id
"""
