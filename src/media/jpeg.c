#include <setjmp.h>
#include <stdio.h>
/* These need stdio.h first. */
#include <jerror.h>
#include <jpeglib.h>

#include "media/codec.h"

/* Each scan is a pass over the whole image, and takes only a few bytes to ask for. */
enum { MOST_SCANS = 100 };

typedef struct Jpeg {
    struct jpeg_decompress_struct info; /* first, so that callbacks can find the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    Error *error;
} Jpeg;

static void give_up(j_common_ptr info) {
    Jpeg *jpeg = (Jpeg *)info;
    char message[JMSG_LENGTH_MAX];
    info->err->format_message(info, message);
    error_set(jpeg->error,
              info->err->msg_code == JERR_OUT_OF_MEMORY ? ERROR_OUT_OF_MEMORY : ERROR_INVALID_ARGUMENT,
              "the JPEG cannot be decoded (%s)", message);
    longjmp(jpeg->escape, 1);
}

/* libjpeg only warns of lost pixels, and goes on with grey. A file that lacks just its end marker is whole,
 * unless more scans may have followed. */
static void heed_warning(j_common_ptr info, int level) {
    int code = info->err->msg_code;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
                      (code == JWRN_JPEG_EOF && ((Jpeg *)info)->info.progressive_mode)))
        give_up(info);
}

static void limit_scans(j_common_ptr info) {
    Jpeg *jpeg = (Jpeg *)info;
    if (jpeg->info.input_scan_number <= MOST_SCANS) return;
    error_set(jpeg->error, ERROR_INVALID_ARGUMENT, "the JPEG has more than %d scans", MOST_SCANS);
    longjmp(jpeg->escape, 1);
}

/* In place. Adobe's files store the paper that is left, rather than the ink. */
static void inks_to_rgb(uint8_t *row, size_t count, bool inverted) {
    unsigned flip = inverted ? 0 : 255;
    for (size_t i = 0; i < count; i++) {
        unsigned unblackened = row[4 * i + 3] ^ flip;
        for (size_t k = 0; k < 3; k++)
            row[3 * i + k] = (uint8_t)(((row[4 * i + k] ^ flip) * unblackened + 127) / 255);
    }
}

static bool decode(Jpeg *jpeg, Str file, Canvas *canvas) {
    struct jpeg_decompress_struct *info = &jpeg->info;
    if (setjmp(jpeg->escape)) return false;
    jpeg_create_decompress(info);
    info->progress = &jpeg->progress;
    jpeg_mem_src(info, (const unsigned char *)file.data, file.size);
    jpeg_read_header(info, TRUE);
    unsigned coefficient_bytes = jpeg_has_multiple_scans(info) ? info->num_components * sizeof(JCOEF) : 0;
    if (!canvas_begin(canvas, info->image_width, info->image_height, coefficient_bytes, jpeg->error))
        return false;
    if (canvas->header_only) return true;

    bool inks = info->num_components == 4;
    info->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(info);
    JSAMPARRAY rows = info->mem->alloc_sarray((j_common_ptr)info, JPOOL_IMAGE, 4 * info->output_width, 1);
    for (uint32_t y = 0; y < info->output_height; y++) {
        jpeg_read_scanlines(info, rows, 1);
        if (inks) inks_to_rgb(rows[0], info->output_width, info->saw_Adobe_marker);
        canvas_put(canvas, (Pixels){rows[0], 3, info->output_width, y, 0, 1});
    }
    return true;
}

bool decode_jpeg(Str file, Canvas *canvas, Error *error) {
    Jpeg jpeg = {.progress.progress_monitor = limit_scans, .error = error};
    jpeg.info.err = jpeg_std_error(&jpeg.errors);
    jpeg.errors.error_exit = give_up;
    jpeg.errors.emit_message = heed_warning;
    bool ok = decode(&jpeg, file, canvas);
    jpeg_destroy_decompress(&jpeg.info);
    return ok;
}
