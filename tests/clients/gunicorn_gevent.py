"""What gunicorn needs to run grpcio under gevent, as the manual gives it."""

from gevent import monkey

monkey.patch_all()


def post_worker_init(worker):
    from grpc.experimental import gevent

    gevent.init_gevent()
