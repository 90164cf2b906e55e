"""What can be learned from users' files without running them: models, weights, shapes, samples and projects."""
