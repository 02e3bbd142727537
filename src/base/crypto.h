/* crypto.h - checksums and base64, from OpenSSL or from Windows itself. */
#pragma once
#include "base/buffer.h"

typedef enum { DIGEST_SHA1, DIGEST_SHA256 } digest_kind;
enum { MOST_DIGEST_BYTES = 32 };
typedef struct digest digest;

digest *digest_new(digest_kind kind);                       /* or NULL */
bool digest_add(digest *d, const void *data, size_t bytes); /* less than 4 GiB at a time */

/* Frees `d`. Returns the sum's length, or 0 on failure. */
size_t digest_end(digest *d, uint8_t sum[MOST_DIGEST_BYTES]);

/* `out` has room for text.length bytes. False unless the text is base64, in one line or several. */
bool base64_decode(slice text, uint8_t *out, size_t *bytes);
