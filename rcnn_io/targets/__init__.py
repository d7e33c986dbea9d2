"""From boxes to anchor and RoI targets."""
