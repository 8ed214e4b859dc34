"""Speech recognisers: the protocols, the factory, and one package for each model family."""
