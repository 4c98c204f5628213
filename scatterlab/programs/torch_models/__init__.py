"""Hold a torch model, record its scatters, and export it."""
