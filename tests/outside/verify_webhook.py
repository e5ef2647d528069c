"""Checks a webhook's message with the reference library of Standard Webhooks, and prints its type."""

import json
import sys

from standardwebhooks import Webhook

secret, headers, body = sys.argv[1:]
print(Webhook(secret).verify(body, json.loads(headers))["type"])
