"""One file a command. Each imports its libraries only when it runs, so that --help starts at once."""
