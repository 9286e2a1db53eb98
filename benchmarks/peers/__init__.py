"""The libraries that are compared, and the scripts that run one of them in a process of its own.

A peer's interpreter has no Canter, so what these scripts share must not import it.
"""
