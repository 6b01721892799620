"""Host loops over compiled chunks: batching, stopping and progress."""
