"""What an answer says about the utilities: beliefs in; loss, gradient and curvature out."""
