"""The keyword leg: text to terms, terms to BM25 scores."""
