"""What a frontend must offer, how frontends are found, and plugins."""
