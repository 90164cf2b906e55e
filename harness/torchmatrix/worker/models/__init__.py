"""From a user's files to a module and its inputs. `loading` is the way in."""
