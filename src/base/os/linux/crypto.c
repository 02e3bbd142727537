#include "base/crypto.h"

#include <openssl/evp.h>

digest *digest_new(digest_kind kind)
{
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    if (state && EVP_DigestInit(state, kind == DIGEST_SHA1 ? EVP_sha1() : EVP_sha256()))
        return (digest *)state;
    EVP_MD_CTX_free(state);
    return NULL;
}

bool digest_add(digest *d, const void *data, size_t bytes)
{
    return EVP_DigestUpdate((EVP_MD_CTX *)d, data, bytes);
}

size_t digest_end(digest *d, uint8_t sum[MOST_DIGEST_BYTES])
{
    unsigned bytes = 0;
    bool ok = EVP_DigestFinal((EVP_MD_CTX *)d, sum, &bytes);
    EVP_MD_CTX_free((EVP_MD_CTX *)d);
    return ok ? bytes : 0;
}

bool base64_decode(slice text, uint8_t *out, size_t *bytes)
{
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    int length = 0, rest = 0;
    if (decoder)
        EVP_DecodeInit(decoder);
    bool ok = decoder &&
              EVP_DecodeUpdate(decoder, out, &length, (const uint8_t *)text.data,
                               (int)text.length) >= 0 &&
              EVP_DecodeFinal(decoder, out + length, &rest) >= 0;
    EVP_ENCODE_CTX_free(decoder);
    *bytes = (size_t)length + (size_t)rest;
    return ok;
}
