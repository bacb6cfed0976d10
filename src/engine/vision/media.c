/* Adding media to a conversation. */
#include "engine/reply/voice.h"
#include "media/pdf.h"

_Static_assert((int)WEIR_MEDIA_AUDIO == MEDIA_AUDIO,
               "the public enum and the attachment's are the same list");

/* A PDF of a few hundred bytes can be dozens of images. */
enum { MOST_UNPACKED_MIB = 256 };

static bool add_pdf(Conversation *c, Media media, Str after, Error *error) {
    Document document;
    bool ok = pdf_read(media.bytes, media.name, &document, error) &&
              (c->unpacked_bytes + document.bytes <= MOST_UNPACKED_MIB << 20 ||
               fail(error, ERROR_INVALID_ARGUMENT, "%s: the conversation's PDFs unpack to over %d MiB",
                    media.name, MOST_UNPACKED_MIB)) &&
              conversation_extend(c, document.parts, document.count, after, error);
    if (ok) {
        c->messages[c->count - 1].unpacked_bytes += document.bytes;
        c->unpacked_bytes += document.bytes;
    }
    document_free(&document);
    return ok;
}

static bool add_attachment(Conversation *c, Media media, Str after, Error *error) {
    MediaPart part = {attachment_open(media, error)};
    bool ok = part.attachment && conversation_extend(c, &part, 1, after, error);
    attachment_release(part.attachment);
    return ok;
}

weir_status weir_conversation_add_media(weir_conversation *conversation, const weir_media *media) {
    static const char *const nameless[] = {"an image", "an image", "a video", "a PDF", "a sound"};
    Error error;
    weir_media m;
    bool ok =
        api_take_options(&m, sizeof m, media, &error) &&
        ((unsigned)m.kind <= WEIR_MEDIA_AUDIO ||
         fail(&error, ERROR_INVALID_ARGUMENT, "%d is not a kind of media", (int)m.kind)) &&
        (m.kind == WEIR_MEDIA_PDF ? add_pdf : add_attachment)(&conversation->conversation,
                                                              (Media){(MediaKind)m.kind,
                                                                      {m.data, m.data ? m.bytes : 0},
                                                                      m.width,
                                                                      m.height,
                                                                      m.name ? m.name : nameless[m.kind]},
                                                              str_of_text(m.then), &error);
    return api_result(ok, &error);
}
