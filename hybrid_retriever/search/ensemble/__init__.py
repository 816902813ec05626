"""Fuses the results of any retrievers, ours or not. A framework only supplies the children.

run.py asks the children, and pool.py merges their hits. hits.py and results.py say what a child
returns. own_child.py, keyword_child.py and vector_child.py read a child as if it were our legs.
"""
