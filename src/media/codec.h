/* What image.c and the decoder of each format ask of each other. */
#pragma once

#include "media/image.h"

/* A decoder calls canvas_begin once it knows the size, and stops there if `header_only`. Otherwise it puts
 * the pixels as the file stores them. */
typedef struct Canvas {
    bool header_only;
    unsigned orientation; /* EXIF's, from 1 to 8 */
    ImageHeader header;
    Image image;
    ptrdiff_t origin, x_step, y_step; /* where a stored pixel goes in `image.rgb` */
} Canvas;

/* `own_bytes` is what the decoder itself holds for each pixel. The canvas starts white. */
bool canvas_begin(Canvas *canvas, uint32_t width, uint32_t height, unsigned own_bytes, Error *error);

/* Pixels of one stored row, which the decoder has checked to lie inside the image. */
typedef struct Pixels {
    const uint8_t *bytes;
    unsigned channels; /* RGB, or RGBA that is not premultiplied */
    uint32_t count;
    uint32_t y, x, x_stride;
} Pixels;

void canvas_put(Canvas *canvas, Pixels pixels);

typedef bool Decoder(Str file, Canvas *canvas, Error *error);
Decoder decode_jpeg, decode_png, decode_webp, decode_gif;

/* exif.c. Each gives 1 if the file states no orientation that can be read. */
unsigned orientation_of_jpeg(Str file);
unsigned orientation_of_png(Str file);
unsigned orientation_of_webp(Str file);
