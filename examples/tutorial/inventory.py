import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

messages, services = grpc.protos_and_services("shop.proto")


class Inventory(services.InventoryServicer):
    def GetStock(self, request, context):
        while Path("broken").exists():  # As if its database had hung.
            time.sleep(0.1)
        return messages.Answer(text="7 in stock")


server = grpc.server(ThreadPoolExecutor(max_workers=16))
services.add_InventoryServicer_to_server(Inventory(), server)
port = server.add_insecure_port("127.0.0.1:50051")
server.start()
print("Inventory is on port", port)
server.wait_for_termination()
