"""The files of an artifact and of its recording. The host imports this package too."""
