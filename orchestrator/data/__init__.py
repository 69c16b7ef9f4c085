"""From whatever holds the images to one manifest, and from there to shards."""
