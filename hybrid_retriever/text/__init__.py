"""From a text to its words, languages, identifiers and terms."""
