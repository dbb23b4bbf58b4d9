"""Local stand-ins for Azure, and a tour of the server on top of them."""
