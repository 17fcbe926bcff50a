"""What we know of other libraries' conventions, one module each. None of them imports its library."""
