/* Finds the one EXIF tag that matters here. No decoding library applies it. */
#include "base/size.h"
#include "media/codec.h"

enum { UPRIGHT = 1, ORIENTATION_TAG = 0x112, TIFF_SHORT = 3, TIFF_LONG = 4, TIFF_ENTRY_BYTES = 12 };

/* Zero past the end. */
static size_t number_at(Str bytes, size_t at, size_t size, bool big_endian) {
    size_t number = 0;
    for (size_t i = 0; at + size <= bytes.size && i < size; i++)
        number = number << 8 | (uint8_t)bytes.data[at + (big_endian ? i : size - 1 - i)];
    return number;
}

/* As much of it as there is. */
static Str part_at(Str bytes, size_t at, size_t size) {
    at = MIN(at, bytes.size);
    return str_slice(bytes, at, at + MIN(size, bytes.size - at));
}

static unsigned orientation_in(Str tiff) {
    if (str_starts(tiff, STR("Exif\0\0"))) tiff = part_at(tiff, 6, tiff.size);
    bool big = str_starts(tiff, STR("MM"));
    if (number_at(tiff, 2, 2, big) != 42) return UPRIGHT;
    size_t directory = number_at(tiff, 4, 4, big), entries = number_at(tiff, directory, 2, big);
    for (size_t at = directory + 2; entries-- > 0 && at < tiff.size; at += TIFF_ENTRY_BYTES) {
        size_t type = number_at(tiff, at + 2, 2, big);
        if (number_at(tiff, at, 2, big) != ORIENTATION_TAG || (type != TIFF_SHORT && type != TIFF_LONG))
            continue;
        size_t value = number_at(tiff, at + 8, type == TIFF_SHORT ? 2 : 4, big);
        return value >= 1 && value <= 8 ? (unsigned)value : UPRIGHT;
    }
    return UPRIGHT;
}

unsigned orientation_of_jpeg(Str file) {
    enum { APP1 = 0xE1, START_OF_SCAN = 0xDA, FILL = 0xFF };
    for (size_t at = 2; at + 4 <= file.size;) {
        size_t marker = number_at(file, at + 1, 1, true), size = number_at(file, at + 2, 2, true);
        if ((uint8_t)file.data[at] != FILL || marker == FILL || marker == 0) {
            at++; /* some cameras pad between segments */
            continue;
        }
        if (marker == START_OF_SCAN || size < 2) break;
        Str segment = part_at(file, at + 4, size - 2);
        if (marker == APP1 && str_starts(segment, STR("Exif\0\0"))) return orientation_in(segment);
        at += 2 + size;
    }
    return UPRIGHT;
}

unsigned orientation_of_png(Str file) {
    for (size_t at = 8, size; at + 8 <= file.size; at += 12 + size) {
        size = number_at(file, at, 4, true);
        if (str_is(part_at(file, at + 4, 4), "eXIf")) return orientation_in(part_at(file, at + 8, size));
    }
    return UPRIGHT;
}

unsigned orientation_of_webp(Str file) {
    for (size_t at = 12, size; at + 8 <= file.size; at += 8 + round_up(size, 2)) {
        size = number_at(file, at + 4, 4, false);
        if (str_is(part_at(file, at, 4), "EXIF")) return orientation_in(part_at(file, at + 8, size));
    }
    return UPRIGHT;
}
