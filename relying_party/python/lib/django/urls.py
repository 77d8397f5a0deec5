"""The keys' page, the browser module, and the routes that it calls."""

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import PermissionDenied
from django.db.transaction import non_atomic_requests
from django.http import FileResponse, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render, resolve_url
from django.urls import path, re_path
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.http import require_POST

from ..server import BROWSER_MODULE
from .auth import awaits_key, is_recent
from .routes import SIGN_IN_AGAIN, DjangoRoutes


@never_cache
@csrf_protect
def keys(request: HttpRequest) -> HttpResponse:
    user, problem = request.user, ""
    is_signed_in = user.is_authenticated and not awaits_key(request)
    if "sign_out" in request.POST:
        auth.logout(request)
        return redirect("pqsk:keys")
    if "remove" in request.POST:
        if not (is_signed_in and is_recent(request)):
            problem = SIGN_IN_AGAIN
        elif user.pqsk_keys.count() == 1 and not user.has_usable_password():
            problem = "You have no password, so add another key before you remove this one."
        else:
            user.pqsk_keys.filter(pk=request.POST["remove"].replace("\0", "")).delete()
            return redirect("pqsk:keys")
    following = request.GET.get("next", "")
    if not url_has_allowed_host_and_scheme(following, request.get_host(), request.is_secure()):
        following = resolve_url(settings.LOGIN_REDIRECT_URL)
    context = {
        "name": user.get_username(),
        "is_signed_in": is_signed_in,
        "keys": user.pqsk_keys.order_by("added") if is_signed_in else (),
        "makes_accounts": bool(settings.PQSK.get("create_user")),
        "next": following,
        "problem": problem,
    }
    return render(request, "pqsk/keys.html", context)


def browser_module(request: HttpRequest) -> HttpResponse:
    return FileResponse(BROWSER_MODULE.open("rb"), content_type="text/javascript")


@csrf_exempt  # `Routes` demands JSON's media type instead.
@non_atomic_requests  # A key's next state must be saved even if the rest of the request fails.
@require_POST
def ceremony(request: HttpRequest, route: str) -> HttpResponse:
    routes = DjangoRoutes(request, route)
    body = request.read(routes.MAX_BODY_SIZE + 1)
    answer, status, headers = routes.answer(route, body, request.META)
    return JsonResponse(answer, status=status, headers=headers)


@never_cache
def session(request: HttpRequest) -> HttpResponse:
    name = "" if awaits_key(request) else str(request.user.get_username())
    return JsonResponse({"username": name or None})


@csrf_exempt
@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    # The browser module sends no token, but a browser says when another site asks.
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise PermissionDenied
    auth.logout(request)
    return JsonResponse({})


app_name = "pqsk"
urlpatterns = [
    path("", login_not_required(keys), name="keys"),
    path("pqsk.js", login_not_required(browser_module), name="module"),
    re_path(r"^api/(?P<route>(?:register|login)/(?:start|finish))$", login_not_required(ceremony)),
    path("api/session", login_not_required(session)),
    path("api/logout", login_not_required(sign_out)),
]
