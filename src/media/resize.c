/* Models were trained on Pillow's resizing, so these are its facts: Keys' cubic with a = -0.5 or Lanczos' of
 * three lobes, widened by the shrinking factor; weights in 22-bit fixed point; and one axis at a time,
 * rounding to bytes in between. */
#include <math.h>

#include "base/size.h"
#include "media/image.h"

enum { FRACTION_BITS = 22, HALF = 1 << (FRACTION_BITS - 1) };

/* The source pixels that make one new pixel along an axis. */
typedef struct Taps {
    uint32_t first, count;
    int32_t *weights;
} Taps;

static double cubic(double x) {
    x = fabs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x) {
    return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static bool weigh(Taps *taps, Filter filter, double centre, double spread, uint32_t from, Arena *arena) {
    double (*curve)(double) = filter == FILTER_CUBIC ? cubic : lanczos;
    double reach = (filter == FILTER_CUBIC ? 2 : 3) * spread, inverse = 1 / spread, total = 0;
    taps->first = (uint32_t)fmax(centre - reach + 0.5, 0);
    uint32_t end = (uint32_t)fmin(centre + reach + 0.5, from);
    taps->count = end - taps->first;
    if (!(taps->weights = ARENA_NEW(arena, int32_t, taps->count))) return false;
    for (uint32_t at = taps->first; at < end; at++) total += curve((at - centre + 0.5) * inverse);
    for (uint32_t at = taps->first; at < end; at++) {
        double weight = curve((at - centre + 0.5) * inverse) / total * (1 << FRACTION_BITS);
        taps->weights[at - taps->first] = (int32_t)(weight + copysign(0.5, weight));
    }
    return true;
}

static const Taps *axis_taps(uint32_t from, uint32_t to, Filter filter, Arena *arena) {
    Taps *taps = ARENA_NEW(arena, Taps, to);
    double ratio = (double)from / to;
    for (uint32_t i = 0; taps && i < to; i++)
        if (!weigh(&taps[i], filter, (i + 0.5) * ratio, fmax(ratio, 1), from, arena)) return NULL;
    return taps;
}

static uint8_t to_byte(int32_t sum) {
    return sum < 0 ? 0 : (uint8_t)MIN(sum >> FRACTION_BITS, 255);
}

static void resize_rows(const Image *in, const Taps *taps, Image *out) {
    uint8_t *next = out->rgb;
    for (size_t y = 0; y < out->height; y++) {
        for (const Taps *t = taps; t < taps + out->width; t++) {
            const uint8_t *pixels = in->rgb + (y * in->width + t->first) * 3;
            int32_t sums[3] = {HALF, HALF, HALF};
            for (size_t i = 0; i < t->count; i++)
                for (size_t k = 0; k < 3; k++) sums[k] += pixels[3 * i + k] * t->weights[i];
            for (size_t k = 0; k < 3; k++) *next++ = to_byte(sums[k]);
        }
    }
}

static void resize_columns(const Image *in, const Taps *taps, int32_t *sums, Image *out) {
    size_t row = (size_t)out->width * 3;
    for (size_t y = 0; y < out->height; y++) {
        for (size_t x = 0; x < row; x++) sums[x] = HALF;
        for (size_t i = 0; i < taps[y].count; i++) {
            const uint8_t *source = in->rgb + (taps[y].first + i) * row;
            int32_t weight = taps[y].weights[i];
            for (size_t x = 0; x < row; x++) sums[x] += source[x] * weight;
        }
        for (size_t x = 0; x < row; x++) out->rgb[y * row + x] = to_byte(sums[x]);
    }
}

/* One side changes.  */
static bool resize_axis(const Image *in, uint32_t width, uint32_t height, Filter filter, Image *out,
                        Error *error) {
    Arena arena = {0};
    bool across = width != in->width;
    const Taps *taps =
        across ? axis_taps(in->width, width, filter, &arena) : axis_taps(in->height, height, filter, &arena);
    int32_t *sums = ARENA_NEW(&arena, int32_t, (size_t)width * 3);
    bool ok = taps && sums ? image_open(out, width, height, error) : fail_memory(error);
    if (ok && across) resize_rows(in, taps, out);
    if (ok && !across) resize_columns(in, taps, sums, out);
    arena_free(&arena);
    return ok;
}

bool image_resize(const Image *image, uint32_t width, uint32_t height, Filter filter, Image *resized,
                  Error *error) {
    *resized = (Image){0};
    if (width == image->width && height == image->height)
        return image_open(resized, width, height, error) &&
               memcpy(resized->rgb, image->rgb, image_bytes(image));
    if (width == image->width || height == image->height)
        return resize_axis(image, width, height, filter, resized, error);
    /* The width goes first, unless the image is a tall strip that gets shorter. */
    bool tall = image->height > 100 * image->width && height < image->height;
    Image between = {0};
    bool ok = resize_axis(image, tall ? image->width : width, tall ? height : image->height, filter, &between,
                          error) &&
              resize_axis(&between, width, height, filter, resized, error);
    image_free(&between);
    return ok;
}
