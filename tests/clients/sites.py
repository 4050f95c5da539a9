"""The same site in FastAPI and in Flask, for real servers to run. The environment says how."""

import asyncio
import heapq
import os
import time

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
        with resilience.intercept_channel(grpc.insecure_channel(os.environ["BACKEND"])) as channel:
            for _ in range(2):
                channel.unary_unary(METHOD).future(b"").result()
                time.sleep(WORK)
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
