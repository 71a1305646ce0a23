"""The gRPC interface: `scheduler.proto` and the code generated from it."""
