"""The embedding leg: models, vectors and what their similarities mean."""
