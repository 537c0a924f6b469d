"""The image fit: what patches observe, and the mechanisms that go with them. See docs/method.md."""
