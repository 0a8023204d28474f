"""`toolcrib replay`: recorded calls, judged again under other resources. Nothing runs, and nothing is guessed."""
