/* Image files to upright RGB pixels, and resizing those. */
#pragma once

#include "base/memory.h"
#include "base/str.h"

enum { IMAGE_MAX_SIDE = 1 << 16, IMAGE_MAX_PIXELS = 1 << 28 };

typedef struct Image {
    uint32_t width, height;
    uint8_t *rgb; /* rows from the top, with no padding */
} Image;

typedef struct ImageHeader {
    uint32_t width, height; /* once it is upright */
    uint64_t decode_bytes;  /* the most memory that decoding takes, with its result */
} ImageHeader;

/* The format is told by the bytes. One that Weir or this build lacks is ERROR_UNSUPPORTED, and is named. A
 * damaged file, or one past the limits above, is ERROR_INVALID_ARGUMENT. This allocates nothing large. */
bool image_read_header(Str file, ImageHeader *header, Error *error);
/* Takes the first frame, turns it as its EXIF orientation says, and lays it over white. */
bool image_decode(Str file, Image *image, Error *error);

bool image_check_size(uint64_t width, uint64_t height, Error *error);
/* Its pixels are unset. */
bool image_open(Image *image, uint32_t width, uint32_t height, Error *error);
void image_free(Image *image);

static inline size_t image_bytes(const Image *image) {
    return (size_t)image->width * image->height * 3;
}

typedef enum Filter { FILTER_CUBIC, FILTER_LANCZOS } Filter;

/* Gives the same bytes as Pillow. */
bool image_resize(const Image *image, uint32_t width, uint32_t height, Filter filter, Image *resized,
                  Error *error);
