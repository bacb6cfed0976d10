/* The form in which child processes hand over pixels. */
#pragma once

#include "media/image.h"

/* Reads the header at the start of `bytes`, and points `image` at where the pixels follow, whether or not
 * they are all there. Returns the whole image's size in bytes, or 0 if there is no whole and sound header. */
size_t ppm_read(Str bytes, Image *image);
