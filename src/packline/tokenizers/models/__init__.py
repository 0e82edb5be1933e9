"""What a model's config says about training on packed rows."""
