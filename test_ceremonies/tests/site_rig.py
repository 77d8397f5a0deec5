"""What the tests of the libraries' sites share."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from http.cookiejar import CookieJar

import pytest

from pqsk.testing import ApiError


def refusal(call, *arguments):
    with pytest.raises(ApiError) as caught:
        call(*arguments)
    assert 400 <= caught.value.status < 500
    assert caught.value.body["message"]
    return caught.value.code


def copy_of(cookies):
    jar = CookieJar()
    for cookie in cookies:
        jar.set_cookie(deepcopy(cookie))
    return jar


def replay(site, signed):
    """What comes of sending one answer eight times at once."""

    def send(_):
        try:
            return site.post("/api/login/finish", signed)["username"]
        except ApiError as error:
            return error.code

    with ThreadPoolExecutor(8) as pool:
        return sorted(pool.map(send, range(8)))
