"""Which services and models exist, and how a name finds one."""
