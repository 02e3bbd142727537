#include "base/crypto.h"

#include "base/os/windows/win32.h"

#include <bcrypt.h>
#include <wincrypt.h>

digest *digest_new(digest_kind kind)
{
    BCRYPT_ALG_HANDLE algorithm;
    BCRYPT_HASH_HANDLE hash = NULL;
    if (BCryptOpenAlgorithmProvider(
            &algorithm, kind == DIGEST_SHA1 ? BCRYPT_SHA1_ALGORITHM : BCRYPT_SHA256_ALGORITHM, NULL,
            0))
        return NULL;
    if (BCryptCreateHash(algorithm, &hash, NULL, 0, NULL, 0, 0))
        hash = NULL;
    BCryptCloseAlgorithmProvider(algorithm, 0); /* the hash keeps it alive */
    return hash;
}

bool digest_add(digest *d, const void *data, size_t bytes)
{
    return !BCryptHashData(d, (UCHAR *)data, (ULONG)bytes, 0);
}

size_t digest_end(digest *d, uint8_t sum[MOST_DIGEST_BYTES])
{
    DWORD bytes = 0;
    bool ok =
        !BCryptGetProperty(d, BCRYPT_HASH_LENGTH, (UCHAR *)&bytes, sizeof bytes, &(ULONG){0}, 0) &&
        !BCryptFinishHash(d, sum, bytes, 0);
    BCryptDestroyHash(d);
    return ok ? bytes : 0;
}

bool base64_decode(slice text, uint8_t *out, size_t *bytes)
{
    DWORD length = (DWORD)text.length; /* 0 would mean that the text ends in NUL */
    bool ok = !length || CryptStringToBinaryA(text.data, length, CRYPT_STRING_BASE64, out, &length,
                                              NULL, NULL);
    *bytes = ok ? length : 0;
    return ok;
}
