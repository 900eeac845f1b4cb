"""The rules that keep a pod off a node, one to a module. registry.py lists them, and plugin.py says what each is."""
