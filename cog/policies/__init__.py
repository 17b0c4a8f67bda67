"""Whatever takes turns in a search: a local model, an endpoint, the scripted teacher."""
