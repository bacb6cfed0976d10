#include <webp/decode.h>
#include <webp/demux.h>

#include "media/codec.h"

static bool put_all(Canvas *canvas, const WebPBitstreamFeatures *file, const uint8_t *rgba, Error *error) {
    if (!rgba) return fail(error, ERROR_INVALID_ARGUMENT, "the WebP is damaged or cut short");
    for (int y = 0; y < file->height; y++)
        canvas_put(canvas, (Pixels){rgba + (size_t)y * file->width * 4, 4, file->width, y, 0, 1});
    return true;
}

static bool decode_first_frame(WebPData data, const WebPBitstreamFeatures *file, Canvas *canvas,
                               Error *error) {
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&data, NULL);
    uint8_t *rgba;
    int time;
    bool ok =
        put_all(canvas, file, decoder && WebPAnimDecoderGetNext(decoder, &rgba, &time) ? rgba : NULL, error);
    WebPAnimDecoderDelete(decoder);
    return ok;
}

bool decode_webp(Str bytes, Canvas *canvas, Error *error) {
    enum { LOSSY = 1 };
    WebPData data = {(const uint8_t *)bytes.data, bytes.size};
    WebPBitstreamFeatures file;
    if (WebPGetFeatures(data.bytes, data.size, &file) != VP8_STATUS_OK)
        return fail(error, ERROR_INVALID_ARGUMENT, "the WebP's header is damaged or cut short");
    unsigned copies = 1 + (file.format != LOSSY || file.has_alpha) + (file.has_animation != 0);
    if (!canvas_begin(canvas, file.width, file.height, 4 * copies, error)) return false;
    if (canvas->header_only) return true;
    if (file.has_animation) return decode_first_frame(data, &file, canvas, error);
    uint8_t *rgba = WebPDecodeRGBA(data.bytes, data.size, NULL, NULL);
    bool ok = put_all(canvas, &file, rgba, error);
    WebPFree(rgba);
    return ok;
}
