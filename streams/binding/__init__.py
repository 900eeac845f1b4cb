"""The binder's rules, with no I/O."""
