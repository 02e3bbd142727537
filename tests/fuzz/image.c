/* A picture's file. The switches give the size that it is then fitted to. */
#include "image/image.h"
#include "fuzz.h"

void fuzz_one(unsigned switches, slice input)
{
    enum { UNIT = 8, MOST_RESIZED = 1 << 20 };
    image picture;
    if (!explained(image_decode(input, &picture, &err) == IMAGE_READ))
        return;
    int least = 1 + (int)switches % 16, most = least + (int)switches / 16;
    image_size fitted = image_fit(picture.size, UNIT, least, most);
    REQUIRE(fitted.width >= UNIT && fitted.height >= UNIT);
    if (image_pixels(picture.size) <= MOST_RESIZED)
        REQUIRE(image_resize(&picture, fitted, &err));
    image_free(&picture);
}
