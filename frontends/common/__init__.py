"""What two or more frontends need."""
