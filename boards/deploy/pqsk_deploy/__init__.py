"""Builds, emulates and installs the firmware. Run it through `deploy.py`."""


class DeployError(Exception):
    """A failure that the user can mend. The message says how."""
