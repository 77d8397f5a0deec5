"""A site with allauth and a few users who have passwords."""

import os

import django
from django.conf import settings
from django.core.management import call_command
from django.http import HttpResponse
from django.urls import include, path

PORT = os.environ["PORT"]
settings.configure(
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["localhost"],
    ROOT_URLCONF=__name__,
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": os.environ["DATABASE"],
            "ATOMIC_REQUESTS": True,
            "OPTIONS": {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA synchronous=0"},
        }
    },
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    LOGIN_REDIRECT_URL="/private",
    INSTALLED_APPS=[
        *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")),
        "allauth",
        "allauth.account",
        "pqsk.django",
    ],
    AUTHENTICATION_BACKENDS=[
        "allauth.account.auth_backends.AuthenticationBackend",
        "pqsk.django.auth.KeyBackend",
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
        "allauth.account.middleware.AccountMiddleware",
        "pqsk.django.auth.SecondFactorMiddleware",
    ],
    PQSK={"origins": [f"http://localhost:{PORT}"], "create_user": "__main__.create_user"},
)
settings.PQSK["requests_per_minute"] = 1  # For those from outside.
django.setup()


def create_user(name, password=None):
    return django.contrib.auth.get_user_model().objects.create_user(name, password=password)


def let_time_pass(request):
    request.session["pqsk_signed_in_at"] -= 15 * 60
    return HttpResponse()


urlpatterns = [
    path("later", let_time_pass),
    path("private", lambda request: HttpResponse(f"<h1>Welcome, {request.user}</h1>")),
    path("accounts/", include("allauth.urls")),
    path("keys/", include("pqsk.django.urls")),
]

call_command("makemigrations", "pqsk", check=True, dry_run=True)
call_command("migrate", verbosity=0)
for name in "chromium", "firefox", "carol", "dave":
    create_user(name, "a password")
call_command("runserver", PORT, use_reloader=False)
