"""`auto`, the default method. docs/auto.md explains it."""
