"""The durable reference runner. It keeps nothing across a crash except through its store."""
