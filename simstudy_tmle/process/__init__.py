"""The data-generating process: draws, interventions, true values, true nuisances and populations."""
