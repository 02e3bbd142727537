/* image_driver FILE [LEAST MOST] - decodes a picture, and perhaps fits it to so many squares of 32.
 * Prints it as a PPM, or the fault. The exit status is the image_outcome. */
#include <stdlib.h>

#include "base/file.h"
#include "image/image.h"

int main(int argc, char **argv)
{
    mapping file;
    image picture;
    error err;
    if (argc < 2 || !file_map(&file, argv[1], &err))
        abort();
    image_outcome outcome =
        image_decode((slice){(const char *)file.data, file.bytes}, &picture, &err);
    file_unmap(&file);
    if (outcome != IMAGE_READ) {
        fputs(err.text, stdout);
        return (int)outcome;
    }
    if (argc == 4 &&
        !image_resize(&picture, image_fit(picture.size, 32, atoi(argv[2]), atoi(argv[3])), &err))
        abort();
    printf("P6 %d %d 255\n", picture.size.width, picture.size.height);
    fwrite(picture.rgb, 3, image_pixels(picture.size), stdout);
    image_free(&picture);
    return 0;
}
