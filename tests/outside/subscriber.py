"""A libzmq subscriber that prints each message's frames as JSON. Usage: subscriber.py URL CHANNEL"""

import json
import sys

import zmq

url, channel = sys.argv[1:]
socket = zmq.Context().socket(zmq.SUB)
socket.subscribe(channel)
socket.subscribe("H")
# PINGs come between the subscriptions and the messages.
socket.setsockopt(zmq.HEARTBEAT_IVL, 100)
socket.setsockopt(zmq.HEARTBEAT_TIMEOUT, 60_000)
socket.connect(url)
while True:
    print(json.dumps([frame.decode() for frame in socket.recv_multipart()]), flush=True)
