"""K3s's way of sealing with a password: SALT:BASE64, of a nonce and then AES-256-GCM's output."""

import base64
import ctypes
import hashlib
import secrets

_NONCE, _TAG = 12, 16
_GET_TAG, _SET_TAG = 0x10, 0x11


def _gcm(password: str, salt: bytes, nonce: bytes, data: bytes, tag: bytes | None) -> bytes:
    """Decrypts if there is a tag to check. Otherwise encrypts, and appends the tag."""
    key = hashlib.pbkdf2_hmac("sha1", password.encode(), salt, 4096, 32)
    crypto = ctypes.CDLL("libcrypto.so.3")
    crypto.EVP_CIPHER_CTX_new.restype = crypto.EVP_aes_256_gcm.restype = ctypes.c_void_p
    state = ctypes.c_void_p(crypto.EVP_CIPHER_CTX_new())
    algorithm = ctypes.c_void_p(crypto.EVP_aes_256_gcm())
    output, length = ctypes.create_string_buffer(len(data)), ctypes.byref(ctypes.c_int())
    digest = ctypes.create_string_buffer(tag or b"", _TAG)
    worked = (
        crypto.EVP_CipherInit_ex(state, algorithm, None, key, nonce, tag is None)
        and crypto.EVP_CipherUpdate(state, output, length, data, len(data))
        and (tag is None or crypto.EVP_CIPHER_CTX_ctrl(state, _SET_TAG, _TAG, digest))
        and crypto.EVP_CipherFinal_ex(state, output, length)
        and (tag is not None or crypto.EVP_CIPHER_CTX_ctrl(state, _GET_TAG, _TAG, digest))
    )
    crypto.EVP_CIPHER_CTX_free(state)
    if not worked:
        raise ValueError("cipher: message authentication failed")
    return output.raw + (digest.raw if tag is None else b"")


def seal(data: bytes, password: str) -> bytes:
    salt, nonce = secrets.token_hex(8).encode(), secrets.token_bytes(_NONCE)
    return salt + b":" + base64.b64encode(nonce + _gcm(password, salt, nonce, data, None))


def unseal(sealed: bytes, password: str) -> bytes:
    salt, _, encoded = sealed.partition(b":")
    raw = base64.b64decode(encoded)
    return _gcm(password, salt, raw[:_NONCE], raw[_NONCE:-_TAG], raw[-_TAG:])
