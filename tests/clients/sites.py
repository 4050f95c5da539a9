"""The same site in FastAPI, Flask and Django, for real servers to run. The environment says how."""

import asyncio
import heapq
import os
import time
import types

import grpc

from resilience_grpc import Resilience

AT_ONCE, WORK = 2, 0.04  # The site's capacity, which no policy is told of.
FREE_AT = [0.0] * AT_ONCE
METHOD = "/test.Echo/unary_unary"


def load():
    return Resilience.from_file(os.environ["POLICY"], watch=True)


def book_the_database():
    """The seconds until a query is answered. They are served in order of arrival."""
    now = time.monotonic()
    done_at = max(now, FREE_AT[0]) + WORK
    heapq.heapreplace(FREE_AT, done_at)
    return done_at - now


def compute():
    ends_at = time.monotonic() + WORK / AT_ONCE
    while time.monotonic() < ends_at:
        pass


def call_twice(resilience):
    with resilience.intercept_channel(grpc.insecure_channel(os.environ["BACKEND"])) as channel:
        for _ in range(2):
            channel.unary_unary(METHOD).future(b"").result()
            time.sleep(WORK)


def fastapi_site():
    import fastapi

    resilience, app = load(), fastapi.FastAPI()
    app.get("/")(lambda: None)

    @app.get("/calls")
    async def calls():
        async with resilience.intercept_channel(grpc.aio.insecure_channel(os.environ["BACKEND"])) as channel:
            for _ in range(2):
                await channel.unary_unary(METHOD)(b"")
                await asyncio.sleep(WORK)

    @app.get("/waits/{priority}")
    async def waits():
        await asyncio.sleep(book_the_database())

    @app.get("/computes/{priority}")
    async def computes():
        compute()

    return resilience.asgi(app)


def flask_site():
    import flask

    resilience, app = load(), flask.Flask(__name__)
    app.get("/")(lambda: "")

    @app.get("/calls")
    def calls():
        call_twice(resilience)
        return ""

    @app.get("/waits/<priority>")
    def waits(priority):
        time.sleep(book_the_database())
        return ""

    @app.get("/computes/<priority>")
    def computes(priority):
        compute()
        return ""

    app.wsgi_app = resilience.wsgi(app.wsgi_app)
    return app


def django_site(interface="asgi"):
    """Its views are sync, so under ASGI Django runs them on threads of its own."""
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path

    def calls(request):
        call_twice(resilience)
        return HttpResponse()

    resilience, urls = load(), types.ModuleType("urls")
    urls.urlpatterns = [path("", lambda request: HttpResponse()), path("calls", calls)]
    middleware = ["django.middleware.common.CommonMiddleware"]
    settings.configure(ROOT_URLCONF=urls, ALLOWED_HOSTS=["127.0.0.1"], MIDDLEWARE=middleware)
    if interface == "wsgi":
        return resilience.wsgi(get_wsgi_application())
    return resilience.asgi(get_asgi_application())
