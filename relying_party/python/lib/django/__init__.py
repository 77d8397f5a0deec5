"""A Django application that signs users in with keys, alone or after their password."""
