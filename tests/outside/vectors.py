"""Checks vectors.json against docs/reference/protocol.md, with none of Beckon's code. Usage: vectors.py FILE"""

import base64
import hashlib
import json
import struct
import sys
from pathlib import Path

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

vectors = json.loads(Path(sys.argv[1]).read_text())
rsa = serialization.load_der_private_key(base64.b64decode(vectors["opening_key"]), None)
instruction = vectors["instruction"].encode()


def public(secret):
    return ed25519.Ed25519PrivateKey.from_private_bytes(secret).public_key()


def sized(data):
    end = 2 + int.from_bytes(data[:2], "big")
    return data[2:end], data[end:]


cms, identity = (public(bytes.fromhex(vectors[name])) for name in ("cms_secret", "identity_secret"))
assert vectors["channel"] == "beckon-" + hashlib.sha256(identity.public_bytes_raw()).hexdigest()[:32]

seal = base64.b64decode(vectors["beckon_seal"]["message"])
signed = seal[:-64]
cms.verify(seal[-64:], b"beckon seal\0" + signed)
terms = (1, cms.public_bytes_raw(), bytes.fromhex(vectors["message_id"]), vectors["created_ms"], 120)
assert struct.unpack(">B32s16sqI", signed[:61]) == terms
channel, rest = sized(signed[61:])
wrapped, ciphertext = sized(rest)
assert channel.decode() == vectors["channel"]
key = rsa.decrypt(wrapped, padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None))
assert ChaCha20Poly1305(key).decrypt(bytes(12), ciphertext, signed[: -len(ciphertext)]) == instruction

identity.verify(bytes.fromhex(vectors["hello"]["signature"]), b"beckon link\0\0\1" + bytes.fromhex(vectors["nonce"]))

token = base64.urlsafe_b64decode(vectors["invite"].removeprefix("beckon1_") + "==")
assert token[-4:] == hashlib.sha256(token[:-4]).digest()[:4]
assert (token[:32], token[48:-4]) == (cms.public_bytes_raw(), b"tcp://relay.example:9505")
join = vectors["join"]
invite = public(hashlib.sha256(b"beckon invite\0" + token[32:48]).digest())
assert invite.public_bytes_raw().hex() == join["invite"]
key_hash = hashlib.sha256(base64.b64decode(join["sealing_key"])).digest()
invite.verify(bytes.fromhex(join["signature"]), b"beckon join\0" + identity.public_bytes_raw() + key_hash + b"lobby")
print("the vectors agree")
