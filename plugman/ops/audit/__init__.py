"""`audit`: what is checked, and the check."""
