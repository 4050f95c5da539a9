import time

import grpc

messages, services = grpc.protos_and_services("shop.proto")
storefront = services.StorefrontStub(grpc.insecure_channel("127.0.0.1:50052"))


def ask(label, method, request):
    started = time.monotonic()
    try:
        text = method(request, timeout=1).text
    except grpc.RpcError as error:
        text = error.code().name
    print(f"{label}: {text} ({time.monotonic() - started:.1f} s)")


for _ in range(5):
    ask("Book", storefront.GetBook, messages.Book(title="Emma"))
ask("Hours", storefront.GetOpeningHours, messages.Empty())
