"""Python interpreters: finding, choosing and starting them."""
