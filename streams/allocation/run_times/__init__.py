"""How long pods will run: as declared, or as predicted from the last runs of their kind."""
