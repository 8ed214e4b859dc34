"""Live use of a model: a page, a WebSocket API, and adapters for SimulEval and simulstream."""
