"""Tables on their way to a model: reading, the schema, tasks and streams."""
