from concurrent.futures import ThreadPoolExecutor

import grpc

messages, services = grpc.protos_and_services("shop.proto")

channel = grpc.insecure_channel("127.0.0.1:50051")
server = grpc.server(ThreadPoolExecutor(max_workers=2))

inventory = services.InventoryStub(channel)


class Storefront(services.StorefrontServicer):
    def GetBook(self, request, context):
        stock = inventory.GetStock(request)
        return messages.Answer(text=f"{request.title}, {stock.text}")

    def GetOpeningHours(self, request, context):
        return messages.Answer(text="9 to 5")


services.add_StorefrontServicer_to_server(Storefront(), server)
port = server.add_insecure_port("127.0.0.1:50052")
server.start()
print("The storefront is on port", port)
server.wait_for_termination()
