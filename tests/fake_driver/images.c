/* images.c - what a runtime that is to meet the fake driver has in place of machine code. */
#include <stddef.h>

const char *const cuda_images[] = {"0", "1", NULL}, *const hip_images[] = {"0", "1", NULL};
const int cuda_images_release = 13;
