"""Search and the draft-and-revise loop. It takes lists of documents, and never sees an engine or another rank."""
