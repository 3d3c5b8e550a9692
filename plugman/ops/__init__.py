"""What the commands do. An operation returns a result, and prints nothing."""
