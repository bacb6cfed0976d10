#include <gif_lib.h>

#include "base/size.h"
#include "media/codec.h"

static int take_bytes(GifFileType *gif, GifByteType *out, int wanted) {
    Str *unread = gif->UserData;
    size_t size = MIN((size_t)wanted, unread->size);
    memcpy(out, unread->data, size);
    *unread = str_slice(*unread, size, unread->size);
    return (int)size;
}

static bool give_up(int code, Error *error) {
    const char *reason = GifErrorString(code);
    return fail(error, ERROR_INVALID_ARGUMENT, "the GIF cannot be decoded (%s)",
                reason ? reason : "it has no frame with colours");
}

/* `*clear` is the colour index that is transparent, or negative. */
static bool seek_first_frame(GifFileType *gif, int *clear) {
    *clear = NO_TRANSPARENT_COLOR;
    for (GifRecordType type; DGifGetRecordType(gif, &type) && type != TERMINATE_RECORD_TYPE;) {
        if (type == IMAGE_DESC_RECORD_TYPE) return DGifGetImageDesc(gif);
        int code;
        GifByteType *block;
        GraphicsControlBlock control;
        if (!DGifGetExtension(gif, &code, &block)) return false;
        if (code == GRAPHICS_EXT_FUNC_CODE && block && DGifExtensionToGCB(block[0], block + 1, &control))
            *clear = control.TransparentColor;
        while (block)
            if (!DGifGetExtensionNext(gif, &block)) return false;
    }
    return false;
}

/* `rgba` has room for a row, and then for its indices. */
static bool read_rows(GifFileType *gif, const ColorMapObject *map, int clear, uint8_t *rgba, Canvas *canvas) {
    static const int passes[][2] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}}; /* first row and stride */
    const GifImageDesc *frame = &gif->Image;
    uint8_t *indices = rgba + (size_t)frame->Width * 4;
    for (size_t pass = frame->Interlace; pass < (frame->Interlace ? COUNT_OF(passes) : 1); pass++) {
        for (int y = passes[pass][0]; y < frame->Height; y += passes[pass][1]) {
            if (!DGifGetLine(gif, indices, frame->Width)) return false;
            for (size_t x = 0; x < (size_t)frame->Width; x++) {
                GifColorType c = indices[x] < map->ColorCount ? map->Colors[indices[x]] : (GifColorType){0};
                memcpy(rgba + 4 * x, (uint8_t[]){c.Red, c.Green, c.Blue, indices[x] == clear ? 0 : 255}, 4);
            }
            canvas_put(canvas, (Pixels){rgba, 4, frame->Width, frame->Top + y, frame->Left, 1});
        }
    }
    return true;
}

static bool decode(GifFileType *gif, Canvas *canvas, Error *error) {
    int clear;
    if (!seek_first_frame(gif, &clear)) return give_up(gif->Error, error);
    const GifImageDesc *frame = &gif->Image;
    const ColorMapObject *map = frame->ColorMap ? frame->ColorMap : gif->SColorMap;
    if (!map || frame->Width == 0 || frame->Height == 0) return give_up(0, error);
    if (!canvas_begin(canvas, MAX(gif->SWidth, frame->Left + frame->Width),
                      MAX(gif->SHeight, frame->Top + frame->Height), 0, error))
        return false;
    if (canvas->header_only) return true;
    uint8_t *rgba = mem_alloc(frame->Width, 5);
    bool ok =
        rgba ? read_rows(gif, map, clear, rgba, canvas) || give_up(gif->Error, error) : fail_memory(error);
    mem_free(rgba);
    return ok;
}

bool decode_gif(Str file, Canvas *canvas, Error *error) {
    int code = 0;
    GifFileType *gif = DGifOpen(&file, take_bytes, &code);
    if (!gif) return give_up(code, error);
    bool ok = decode(gif, canvas, error);
    DGifCloseFile(gif, &code);
    return ok;
}
