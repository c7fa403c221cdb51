"""`geosr pair`: registering a coarse and a fine image of one area, and cutting them into training pairs."""
