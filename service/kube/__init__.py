"""The Kubernetes controller. It keeps nothing of its own: all that it needs is in the API server and in rackfit."""
