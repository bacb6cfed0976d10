#include <png.h>

#include "media/codec.h"

typedef struct Png {
    png_structp reader;
    png_infop info;
    Str unread;
    uint8_t *row;
    Error *error;
} Png;

static void give_up(png_structp reader, const char *message) {
    Png *png = png_get_error_ptr(reader);
    error_set(png->error, ERROR_INVALID_ARGUMENT, "the PNG cannot be decoded (%s)", message);
    png_longjmp(reader, 1);
}

static void ignore_warning(png_structp reader, const char *message) {
    (void)reader, (void)message;
}

static void take_bytes(png_structp reader, png_bytep out, size_t size) {
    Str *unread = png_get_io_ptr(reader);
    if (size > unread->size) png_error(reader, "it is cut short");
    memcpy(out, unread->data, size);
    *unread = str_slice(*unread, size, unread->size);
}

static void read_pass(Png *png, Canvas *canvas, Pixels first, uint32_t y_stride) {
    uint32_t width = png_get_image_width(png->reader, png->info);
    if (first.x >= width) return;
    first.count = (width - first.x + first.x_stride - 1) / first.x_stride;
    for (Pixels row = first; row.y < png_get_image_height(png->reader, png->info); row.y += y_stride) {
        png_read_row(png->reader, png->row, NULL);
        canvas_put(canvas, row);
    }
}

static bool read_pixels(Png *png, Canvas *canvas) {
    png_structp reader = png->reader;
    png_set_expand(reader);
    png_set_scale_16(reader);
    png_set_gray_to_rgb(reader);
    png_read_update_info(reader, png->info);
    if (!(png->row = mem_alloc(png_get_rowbytes(reader, png->info), 1))) return fail_memory(png->error);
    Pixels row = {png->row, png_get_channels(reader, png->info), .x_stride = 1};
    if (png_get_interlace_type(reader, png->info) == PNG_INTERLACE_NONE) {
        read_pass(png, canvas, row, 1);
        return true;
    }
    for (int pass = 0; pass < PNG_INTERLACE_ADAM7_PASSES; pass++) {
        row.y = PNG_PASS_START_ROW(pass);
        row.x = PNG_PASS_START_COL(pass);
        row.x_stride = PNG_PASS_COL_OFFSET(pass);
        read_pass(png, canvas, row, PNG_PASS_ROW_OFFSET(pass));
    }
    return true;
}

static bool decode(Png *png, Canvas *canvas) {
    if (setjmp(png_jmpbuf(png->reader))) return false;
    png_set_read_fn(png->reader, &png->unread, take_bytes);
    png_set_user_limits(png->reader, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* canvas_begin has lower ones */
    /* Skips every chunk that the pixels do not need, since some inflate to any size. */
    png_set_keep_unknown_chunks(png->reader, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png->reader, png->info);
    return canvas_begin(canvas, png_get_image_width(png->reader, png->info),
                        png_get_image_height(png->reader, png->info), 0, png->error) &&
           (canvas->header_only || read_pixels(png, canvas));
}

bool decode_png(Str file, Canvas *canvas, Error *error) {
    Png png = {.unread = file, .error = error};
    png.reader = png_create_read_struct(PNG_LIBPNG_VER_STRING, &png, give_up, ignore_warning);
    png.info = png_create_info_struct(png.reader);
    bool ok = png.info ? decode(&png, canvas) : fail_memory(error);
    png_destroy_read_struct(&png.reader, &png.info, NULL);
    mem_free(png.row);
    return ok;
}
