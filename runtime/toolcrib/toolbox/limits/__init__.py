"""What bounds calls: rate limits, concurrency and memory."""
