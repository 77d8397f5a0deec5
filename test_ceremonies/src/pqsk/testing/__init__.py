"""Throwaway keys and sites, and a user who drives them. `plugin` makes them pytest fixtures."""

from ._key import Key
from ._server import Server
from ._site import ApiError, App, Site
from ._stand_in import StandIn
from ._user import User

__all__ = ["ApiError", "App", "Key", "Server", "Site", "StandIn", "User"]
