"""One module a back end, and the helpers that they share. `interface` says what a module provides."""
