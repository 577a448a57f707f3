"""The repository as a SQLite file. All SQL is here."""
