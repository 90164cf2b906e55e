"""The other answers that eager torch could as well have given. The host asks for them once a back end differs."""
