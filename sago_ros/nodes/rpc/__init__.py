"""The internal services between the nodes: their transport, messages and typed clients."""
