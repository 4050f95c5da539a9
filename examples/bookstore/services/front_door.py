"""The store's web API."""

from typing import Any

import grpc
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel, Field

from ..stubs.bookstore_pb2 import Order, PageRequest
from ..stubs.bookstore_pb2_grpc import StorefrontStub

_STATUSES = {
    grpc.StatusCode.INVALID_ARGUMENT: 400,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.ABORTED: 409,
    grpc.StatusCode.FAILED_PRECONDITION: 409,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 503,
    grpc.StatusCode.UNAVAILABLE: 503,
    grpc.StatusCode.DEADLINE_EXCEEDED: 504,
}


class NewOrder(BaseModel):
    id: str
    book_id: str
    quantity: int = Field(ge=1, lt=2**32)
    shopper_id: str = ""


def front_door(channel: grpc.aio.Channel) -> FastAPI:
    app, storefront = FastAPI(title="Bookstore"), StorefrontStub(channel)

    @app.get("/books/{book_id}")
    async def get_page(book_id: str, shopper_id: str = "") -> dict[str, Any]:
        return MessageToDict(await storefront.GetPage(PageRequest(book_id=book_id, shopper_id=shopper_id)))

    @app.post("/orders")
    async def place_order(order: NewOrder) -> dict[str, Any]:
        return MessageToDict(await storefront.PlaceOrder(Order(**order.model_dump())))

    @app.exception_handler(grpc.aio.AioRpcError)
    async def explain(request: Request, error: grpc.aio.AioRpcError) -> JSONResponse:
        answer = {"code": error.code().name, "detail": error.details()}
        return JSONResponse(answer, _STATUSES.get(error.code(), 500))

    return app
