"""A Hugging Face `config.json` becomes blocks (`reading`), and those become `workloads`."""
