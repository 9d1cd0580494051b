"""Questions and images in one schema, whatever files they came from."""
