/* Images, videos, sounds and PDFs in a request. They must come in its body: the server fetches nothing for a
 * client.
 */
#include <stdio.h>

#include "base/base64.h"
#include "base/size.h"
#include "protocol/reading.h"

/* It waits, still encoded, for its turn to end. */
typedef struct Enclosure {
    weir_media_kind kind;
    Str base64;
    size_t at; /* in the turn's text */
    char path[sizeof((Failure *)0)->field];
} Enclosure;

/* Takes a data URL, or bare base64. `*type` is what the former says it is. */
static bool read_data(const Field *field, const Json *data, Str *type, Str *base64) {
    enum { LONGEST_SCHEME = 16 };
    Str text = *base64 = str_trim(json_str(data));
    size_t comma = str_starts(text, STR("data:")) ? str_find(text, STR(","), 0) : STR_NOT_FOUND;
    if (comma != STR_NOT_FOUND && str_ends(str_slice(text, 0, comma), STR(";base64"))) {
        *type = str_slice(text, strlen("data:"), comma);
        *base64 = str_slice(text, comma + 1, text.size);
    } else if (!text.size || memchr(text.data, ':', MIN(text.size, LONGEST_SCHEME))) {
        field_refuse(field,
                     "must hold base64, bare or in a data URL: this server fetches no images or files");
        return false;
    }
    return true;
}

static void enclose(Request *r, const Field *part, weir_media_kind kind, Str base64) {
    Enclosure e = {kind, base64, r->turn.text.size};
    field_path(part, e.path, sizeof e.path);
    buffer_append(&r->turn.media, &e, sizeof e);
}

/* Each protocol nests the data under keys of its own. Gives `value` itself if it has none of them. */
static const Json *look_inside(const Json *value, const char *const *keys) {
    for (; *keys; keys++)
        if (json_get(value, *keys)) return json_get(value, *keys);
    return value;
}

static bool mentions(Str text, const char *word) {
    return str_find(text, str_from(word), 0) != STR_NOT_FOUND;
}

bool turn_add_media(Request *r, const Field *part, Str type) {
    bool is_file = mentions(type, "file") || mentions(type, "document");
    if (!is_file && !mentions(type, "image") && !mentions(type, "video") && !mentions(type, "audio"))
        return false;
    const Json *holder =
        look_inside(part->value, (const char *[]){"image_url", "video_url", "input_audio", "audio_url",
                                                  "file", "source", "image", "video", "audio", NULL});
    const Json *data = look_inside(holder, (const char *[]){"data", "file_data", "url", NULL});
    Str stated = json_str(json_get(holder, "media_type")), base64;
    if (!read_data(part, data, &stated, &base64)) return true;
    if (is_file) type = stated;
    if (mentions(type, "audio"))
        enclose(r, part, WEIR_MEDIA_AUDIO, base64);
    else if (mentions(type, "video") || mentions(type, "image"))
        enclose(r, part, mentions(type, "video") ? WEIR_MEDIA_VIDEO : WEIR_MEDIA_IMAGE, base64);
    else if (!type.size || mentions(type, "pdf") || mentions(type, "octet-stream"))
        enclose(r, part, WEIR_MEDIA_PDF, base64);
    else
        field_refuse(part, "is of the type %.*s, and this server reads only PDFs, images, videos and audio",
                     STR_ARG(type));
    return true;
}

/* Ollama's clients send a WAV file among the images. These are the bytes "RIF", and "AVE" at the ninth. */
static bool is_wave(Str base64) {
    return base64.size >= 16 && str_starts(base64, STR("UklG")) &&
           str_equal(str_slice(base64, 12, 16), STR("QVZF"));
}

void turn_add_images(Request *r, const Field *object) {
    Field images = field_member(object, "images");
    for (size_t i = 0; i < field_count(&images); i++) {
        Field image = field_item(&images, i);
        Str type, base64;
        if (read_data(&image, image.value, &type, &base64))
            enclose(r, &image, is_wave(base64) ? WEIR_MEDIA_AUDIO : WEIR_MEDIA_IMAGE, base64);
    }
}

static void add_enclosure(Request *r, const Enclosure *e, Str then) {
    Buffer bytes = {0};
    bool decoded = base64_decode(e->base64, &bytes);
    weir_media media = {sizeof media, e->kind,         bytes.data,
                        bytes.size,   .name = e->path, .then = text_of_str(then)};
    if (bytes.failed)
        failure_memory(&r->failure);
    else if (!decoded)
        failure_set(&r->failure, STATUS_BAD_REQUEST, NULL, "%s is not valid base64", e->path);
    else if (weir_conversation_add_media(r->conversation, &media) != WEIR_OK)
        failure_from_library(&r->failure, e->path);
    if (r->failure.status) snprintf(r->failure.field, sizeof r->failure.field, "%s", e->path);
    buffer_free(&bytes);
}

Str turn_opening_text(const Turn *turn) {
    Str text = buffer_str(&turn->text);
    return turn->media.size ? str_slice(text, 0, ((const Enclosure *)turn->media.data)->at) : text;
}

void turn_give_media(Request *r) {
    Str text = buffer_str(&r->turn.text);
    const Enclosure *all = (const Enclosure *)r->turn.media.data;
    size_t count = r->turn.media.size / sizeof *all;
    for (size_t i = 0; i < count && !r->failure.status; i++) {
        add_enclosure(r, &all[i], str_slice(text, all[i].at, i + 1 < count ? all[i + 1].at : text.size));
        r->has_images |= all[i].kind != WEIR_MEDIA_PDF;
    }
}
