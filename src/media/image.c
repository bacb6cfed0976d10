#include <inttypes.h>

#include "base/size.h"
#include "media/codec.h"

/* The build names each decoder that it has. */
#ifndef JPEG_DECODER
#define JPEG_DECODER NULL
#endif
#ifndef PNG_DECODER
#define PNG_DECODER NULL
#endif
#ifndef WEBP_DECODER
#define WEBP_DECODER NULL
#endif
#ifndef GIF_DECODER
#define GIF_DECODER NULL
#endif

typedef struct FileFormat {
    const char *name;
    size_t at;
    Str signature;
    const char *package; /* NULL if it is only known in order to be named */
    Decoder *decode;
    unsigned (*orientation)(Str file);
} FileFormat;

#define SIGNATURE(at, literal)                                                                               \
    at, {                                                                                                    \
        literal, sizeof(literal) - 1                                                                         \
    }

static const FileFormat formats[] = {
    {"JPEG", SIGNATURE(0, "\xFF\xD8\xFF"), "libjpeg-dev", JPEG_DECODER, orientation_of_jpeg},
    {"PNG", SIGNATURE(0, "\x89PNG"), "libpng-dev", PNG_DECODER, orientation_of_png},
    {"WebP", SIGNATURE(8, "WEBP"), "libwebp-dev", WEBP_DECODER, orientation_of_webp},
    {"GIF", SIGNATURE(0, "GIF8"), "libgif-dev", GIF_DECODER},
    {"AVIF", SIGNATURE(4, "ftypavi")},
    {"HEIC", SIGNATURE(4, "ftyphe")},
    {"HEIF", SIGNATURE(4, "ftypmif1")},
    {"MP4 video", SIGNATURE(4, "ftyp")},
    {"JPEG XL", SIGNATURE(0, "\xFF\x0A")},
    {"JPEG XL", SIGNATURE(4, "JXL ")},
    {"JPEG 2000", SIGNATURE(4, "jP  ")},
    {"TIFF", SIGNATURE(0, "II*\0")},
    {"TIFF", SIGNATURE(0, "MM\0*")},
    {"BMP", SIGNATURE(0, "BM")},
    {"ICO", SIGNATURE(0, "\0\0\1\0")},
    {"PDF", SIGNATURE(0, "%PDF")},
    {"SVG", SIGNATURE(0, "<svg")},
    {"SVG or other XML", SIGNATURE(0, "<?xml")},
};

static const FileFormat *format_of(Str file) {
    for (const FileFormat *f = formats; f < formats + COUNT_OF(formats); f++)
        if (file.size > f->at && str_starts(str_slice(file, f->at, file.size), f->signature)) return f;
    return NULL;
}

static bool run_decoder(Str file, Canvas *canvas, Error *error) {
    const FileFormat *format = format_of(file);
    if (file.size == 0) return fail(error, ERROR_INVALID_ARGUMENT, "it is empty");
    if (!format || !format->package) {
        error_set(error, ERROR_UNSUPPORTED, "it is %s, not a PNG, JPEG, WebP or GIF image",
                  format ? format->name : "of an unknown format");
        return fail_remedy(error, "Save it in one of those formats.");
    }
    if (!format->decode) {
        error_set(error, ERROR_UNSUPPORTED, "it is %s, which this build of Weir cannot read", format->name);
        return fail_remedy(error, "Install %s, and build Weir again.", format->package);
    }
    canvas->orientation = format->orientation ? format->orientation(file) : 1;
    if (format->decode(file, canvas, error)) return true;
    image_free(&canvas->image);
    return error->code == ERROR_INVALID_ARGUMENT &&
           fail_remedy(error, "Check that the file is whole, or save the image again.");
}

bool image_read_header(Str file, ImageHeader *header, Error *error) {
    Canvas canvas = {.header_only = true};
    bool ok = run_decoder(file, &canvas, error);
    *header = canvas.header;
    return ok;
}

bool image_decode(Str file, Image *image, Error *error) {
    Canvas canvas = {0};
    bool ok = run_decoder(file, &canvas, error);
    *image = canvas.image;
    return ok;
}

bool image_check_size(uint64_t width, uint64_t height, Error *error) {
    return (width && height && MAX(width, height) <= IMAGE_MAX_SIDE && width * height <= IMAGE_MAX_PIXELS) ||
           fail(error, ERROR_INVALID_ARGUMENT,
                "it is %" PRIu64 " x %" PRIu64 " pixels, and an image may have 1 to %d a side and %d in all",
                width, height, IMAGE_MAX_SIDE, IMAGE_MAX_PIXELS);
}

bool image_open(Image *image, uint32_t width, uint32_t height, Error *error) {
    *image = (Image){width, height, mem_resize(NULL, (size_t)width * height, 3)};
    return image->rgb || fail_memory(error);
}

void image_free(Image *image) {
    mem_free(image->rgb);
    *image = (Image){0};
}

bool canvas_begin(Canvas *c, uint32_t width, uint32_t height, unsigned own_bytes, Error *error) {
    enum { MIRROR_X = 1, MIRROR_Y = 2, TRANSPOSE = 4 }; /* the mirrors are of the stored axes */
    static const uint8_t turns[] = {[2] = MIRROR_X,
                                    [3] = MIRROR_X | MIRROR_Y,
                                    [4] = MIRROR_Y,
                                    [5] = TRANSPOSE,
                                    [6] = TRANSPOSE | MIRROR_Y,
                                    [7] = TRANSPOSE | MIRROR_X | MIRROR_Y,
                                    [8] = TRANSPOSE | MIRROR_X};
    if (!image_check_size(width, height, error)) return false;
    unsigned turn = turns[c->orientation];
    bool across = turn & TRANSPOSE;
    c->header = (ImageHeader){across ? height : width, across ? width : height,
                              (uint64_t)width * height * (3 + own_bytes)};
    if (c->header_only) return true;
    if (!image_open(&c->image, c->header.width, c->header.height, error)) return false;
    memset(c->image.rgb, 255, image_bytes(&c->image));

    ptrdiff_t row = (ptrdiff_t)c->image.width * 3, x_step = across ? row : 3, y_step = across ? 3 : row;
    c->origin = (turn & MIRROR_X ? (width - 1) * x_step : 0) + (turn & MIRROR_Y ? (height - 1) * y_step : 0);
    c->x_step = turn & MIRROR_X ? -x_step : x_step;
    c->y_step = turn & MIRROR_Y ? -y_step : y_step;
    return true;
}

void canvas_put(Canvas *c, Pixels p) {
    ptrdiff_t at = c->origin + p.y * c->y_step + p.x * c->x_step, step = p.x_stride * c->x_step;
    for (uint32_t i = 0; i < p.count; i++, p.bytes += p.channels, at += step) {
        unsigned alpha = p.channels == 4 ? p.bytes[3] : 255;
        for (int k = 0; k < 3; k++)
            c->image.rgb[at + k] =
                alpha == 255 ? p.bytes[k] : (uint8_t)(255 - ((255u - p.bytes[k]) * alpha + 127) / 255);
    }
}
