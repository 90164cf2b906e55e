"""Why a cell fails: the package, the release, the layer, a script that shows it, and a way out."""
