"""The servers that Toolcrib relies on. One module talks to each."""
