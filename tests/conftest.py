from hypothesis import settings

# Every run tries the same examples, and leaves nothing behind.
settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
settings.load_profile("repeatable")
