"""The networks, in Flax. They know nothing of files, meshes or optimizers."""
