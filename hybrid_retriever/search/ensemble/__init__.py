"""Fuses the results of any retrievers, ours or not. A framework only supplies the children.

run.py asks the children, and pool.py merges their hits. results.py says what a child returns.
keyword_child.py and vector_child.py read other libraries' retrievers as if they were our legs.
"""
