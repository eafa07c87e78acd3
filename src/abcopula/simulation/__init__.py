"""From a prior and a simulator to a table of simulations."""
