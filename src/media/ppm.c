#include "media/ppm.h"

/* It also takes the one blank that follows. Zero is none. */
static uint32_t take_number(Str bytes, size_t *at) {
    uint32_t number = 0;
    for (; *at < bytes.size && number <= IMAGE_MAX_SIDE; ++*at) {
        char c = bytes.data[*at];
        if (c == ' ' || c == '\n') return ++*at, number;
        if (c < '0' || c > '9') break;
        number = 10 * number + (uint32_t)(c - '0');
    }
    return 0;
}

size_t ppm_read(Str bytes, Image *image) {
    Error ignored;
    size_t at = strlen("P6\n");
    if (!str_starts(bytes, STR("P6\n"))) return 0;
    image->width = take_number(bytes, &at);
    image->height = take_number(bytes, &at);
    if (take_number(bytes, &at) != 255 || !image_check_size(image->width, image->height, &ignored)) return 0;
    image->rgb = (uint8_t *)bytes.data + at;
    return at + image_bytes(image);
}
