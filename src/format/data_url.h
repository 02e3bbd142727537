/* data_url.h - files as text, the way that JSON carries them. */
#pragma once
#include "base/buffer.h"

void data_url_write(slice file, buffer *out); /* with no media type */

/* `text` is base64, bare or in a data URL. False if it is not, or if memory is short. */
bool data_url_read(slice text, buffer *out);
