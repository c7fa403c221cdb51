"""Plans: the graph of steps that turns a scene's bands into output pixels. The engine executes them."""
