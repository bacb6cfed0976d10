# The HTTP server is part of the weir program.
