"""The code that runs in the zygote and its workers. It imports nothing else of Toolcrib's."""
