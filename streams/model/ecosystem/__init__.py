"""How other projects spell gangs, ranks and network layers. Each project has a module; membership.py lists them."""
