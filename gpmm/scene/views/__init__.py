"""What the views show. Everything goes through the scene's layout and view nodes, which the application follows."""
