"""The messages of the gRPC API, written by client/python/generate."""
