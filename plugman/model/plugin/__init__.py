"""A plugin's files as Claude Code reads them: its components, and what they run."""
