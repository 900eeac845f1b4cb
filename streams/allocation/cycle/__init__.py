"""The scheduling cycle: take a pod or gang from the queue, filter and score the nodes, then reserve or diagnose.

cycle.py is the way in. The placers find room and change nothing. Each builds on the one before it:
shape_placer.py, pod_placer.py, gangs/gang_placer.py, unit_placer.py.
"""
