"""What users write: an app, its flows, and the context that a flow is given."""
