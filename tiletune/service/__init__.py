"""The HTTP service. docs/service.md describes it."""
