"""GitHub Copilot: logging in, and turning that login into API access."""
