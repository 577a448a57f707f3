"""Users' own kernels, declared in TOML or in Python."""
