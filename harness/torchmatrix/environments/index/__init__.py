"""The client of package indexes, with the user's settings for them."""
